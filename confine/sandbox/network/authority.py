"""The certificates with which a keeper answers under its provider's name, for one launch. No key is ever on disk."""

import os
import re
import ssl
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from msgspec import Struct

from confine import files
from confine.model.errors import Refused
from confine.policy import programs
from confine.policy.places import Places

_PROGRAM = os.path.join(os.path.dirname(__file__), "make_certificates.py")
_CERTIFICATE = re.compile(rb"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----[\sA-Za-z0-9+/=]+-----END \1-----")
_LARGEST_FILE = 2**23


class _Made(Struct):
    authority: str
    certificate: str
    key: str


class Authority:
    """Making it only starts the work, which can then go on while the sandbox starts."""

    def __init__(self, places: Places, hosts: Iterable[str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", _PROGRAM, *hosts],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=programs.keeper_environment(places),
            cwd="/",
        )

    def finish(self, bundles: Mapping[str, Iterable[str]]) -> ssl.SSLContext:
        """Gives the keeper's context. Each of the `bundles` is written, with the authority and its own files' too."""
        printed, complaint = self._process.communicate()
        made = files.decode(printed, _Made)
        if made is None:
            said = complaint.decode(errors="replace").strip().rpartition("\n")[2] or "it ended without a word"
            reason = f"Can't make the certificate with which the key is kept from the worker: {said}."
            raise Refused("sign_in_unusable", reason, "Install crew again, with its cryptography package.")
        for path, sources in bundles.items():
            trusted = b"".join(found + b"\n" for source in sources for found in _certificates_in(source))
            files.write_anew(path, made.authority.encode() + trusted)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with _as_a_file(made.certificate) as certificate, _as_a_file(made.key) as key:
            context.load_cert_chain(certificate, key)
        return context

    def abandon(self) -> None:
        with self._process:
            self._process.kill()


def _certificates_in(path: str) -> list[bytes]:
    """Nothing else is copied, since such a file may also hold a private key."""
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return [found[0] for found in _CERTIFICATE.finditer(file.read(_LARGEST_FILE))]
    return []


@contextmanager
def _as_a_file(text: str) -> Iterator[str]:
    """`ssl` loads only from paths. The text is far smaller than a pipe's buffer."""
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "w") as pipe:
            pipe.write(text)
        yield f"/dev/fd/{reading}"
