"""Learns which name a connection is for: from DNS, or from the first bytes that the worker sends."""

import ipaddress
import re
from contextlib import suppress

from confine.policy import hosts
from confine.policy.network import Address, plain

_MOST_NAMES = 4096
_STAND_INS = ipaddress.IPv4Network("198.19.240.0/20")
_HOST_HEADER = re.compile(rb"(?i)\r\nhost:[ \t]*([\w.-]+)")
_TLS_HANDSHAKE, _SERVER_NAME = b"\x16\x03", 0


class Names:
    def __init__(self) -> None:
        self._answered: dict[Address, str] = {}
        self._stand_ins: dict[Address, str] = {}
        self._handed_out = 0

    def of(self, address: Address) -> str | None:
        return self._answered.get(address)

    def stood_in_for(self, address: Address) -> str | None:
        return self._stand_ins.get(address)

    def learn(self, reply: bytes) -> None:
        """From what a name server has answered."""
        from dnslib import QTYPE, DNSError, DNSRecord

        with suppress(DNSError, ValueError):
            record = DNSRecord.parse(reply)
            name = hosts.normalise(str(record.q.qname))
            for answer in record.rr if name else ():
                if name and answer.rtype in (QTYPE.A, QTYPE.AAAA):
                    self._answered[plain(str(answer.rdata))] = name
        while len(self._answered) > _MOST_NAMES:
            del self._answered[next(iter(self._answered))]

    def answer_with_a_stand_in(self, query: bytes) -> bytes | None:
        """Under `strict` no query leaves, since its name could carry data out.

        Each name gets a made-up address, by which the connection that follows is known to be for that name.
        """
        from dnslib import QTYPE, RR, A, DNSError, DNSRecord

        try:
            record = DNSRecord.parse(query)
            name, reply = hosts.normalise(str(record.q.qname)), record.reply()
            if name and record.q.qtype == QTYPE.A:
                reply.add_answer(RR(record.q.qname, rdata=A(str(self._stand_in(name))), ttl=60))
            return bytes(reply.pack())
        except (DNSError, ValueError):
            return None

    def _stand_in(self, name: str) -> Address:
        known = next((address for address, other in self._stand_ins.items() if other == name), None)
        if known is None:
            self._handed_out += 1
            known = _STAND_INS[1 + self._handed_out % (_STAND_INS.num_addresses - 2)]
            self._stand_ins[known] = name
        return known


def named_in(opening: bytes) -> str | None:
    """The server that a TLS greeting or an HTTP request asks for. The worker can write any name there."""
    found = _HOST_HEADER.search(opening)
    name = _server_name(opening) if opening.startswith(_TLS_HANDSHAKE) else found and found[1]
    return hosts.normalise(name.decode("latin-1")) if name else None


def _server_name(greeting: bytes) -> bytes | None:
    def number(at: int, size: int) -> int:
        return int.from_bytes(greeting[at : at + size])

    at = 43  # past the headers, the version and the random bytes
    for size in (1, 2, 1):  # the session, the ciphers and the compression methods, each after its length
        at += size + number(at, size)
    at += 2
    while at + 4 <= len(greeting):
        if number(at, 2) == _SERVER_NAME:
            return greeting[at + 9 : at + 9 + number(at + 7, 2)]
        at += 4 + number(at + 2, 2)
    return None
