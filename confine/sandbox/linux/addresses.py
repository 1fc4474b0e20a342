"""The network addresses in a worker's calls, and the socket that such a call is about."""

import errno
import ipaddress
import os
import socket
import struct

from confine.policy.network import plain
from confine.sandbox.linux import procfs
from confine.sandbox.linux.anchor import fail
from confine.sandbox.linux.process_handle import ProcessHandle
from confine.sandbox.network.gateway import Destination

_LONGEST_ADDRESS = 128
_MESSAGE = struct.Struct("QI4xQQQQ")  # its address and length, its parts and their count, its control data and length


def read_address(thread: int, at: int, length: int) -> bytes:
    length &= 0xFFFFFFFF
    return procfs.bytes_at(thread, at, length) if length <= _LONGEST_ADDRESS else fail(errno.EINVAL)


def family_of(raw: bytes) -> int:
    return int(struct.unpack_from("H", raw)[0]) if len(raw) >= 2 else fail(errno.EINVAL)


def destination_in(raw: bytes) -> Destination | None:
    """None for a family other than IP's."""
    family, port = family_of(raw), int.from_bytes(raw[2:4])
    if family not in (socket.AF_INET, socket.AF_INET6):
        return None
    packed, least = (raw[4:8], 16) if family == socket.AF_INET else (raw[8:24], 24)
    return Destination(plain(str(ipaddress.ip_address(packed))), port) if len(raw) >= least else fail(errno.EINVAL)


def message_at(thread: int, at: int) -> tuple[bytes, int, int, int, int]:
    """Of a `msghdr`: its address if it has one, where its parts are and how many, and the same for its control data."""
    name, length, *rest = _MESSAGE.unpack(procfs.bytes_at(thread, at, _MESSAGE.size))
    return read_address(thread, name, length) if name and length else b"", rest[0], rest[1], rest[2], rest[3]


def named_by(thread: int, call: str, arguments: list[int]) -> bytes:
    """Empty for a call that sends to where its socket is connected. Of several messages, the first counts."""
    if call in ("bind", "connect"):
        return read_address(thread, arguments[1], arguments[2])
    if call == "sendto":
        return read_address(thread, arguments[4], arguments[5])
    return message_at(thread, arguments[1])[0] if call == "sendmsg" or arguments[2] else b""


def for_socket(sending: socket.socket, destination: Destination) -> tuple[str, int]:
    """An IPv6 socket reaches IPv4 by another spelling."""
    is_mapped = sending.family == socket.AF_INET6 and destination.address.version == 4
    return f"::ffff:{destination.address}" if is_mapped else str(destination.address), destination.port


def take(thread: int, number: int) -> socket.socket:
    """The worker's own socket. It shares its blocking mode with the worker's descriptor, so that must not be set."""
    process = ProcessHandle(procfs.process_of(thread) or fail(errno.ESRCH))
    try:
        handle = process.descriptor(number & 0x7FFFFFFF)
    finally:
        process.close()
    try:
        return socket.socket(fileno=handle)
    except OSError:
        os.close(handle)
        raise


def duplicate(workers: socket.socket) -> socket.socket:
    """`socket.dup` would set the blocking mode."""
    return socket.socket(fileno=os.dup(workers.fileno()))


def inode_of(thread: int, number: int) -> int | None:
    """None for a descriptor that is no socket."""
    link = procfs.link(f"/proc/{thread}/fd/{number & 0xFFFFFFFF}")
    return int(link[8:-1]) if link.startswith("socket:[") else None
