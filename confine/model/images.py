"""An image that a person gives with a task or message. The text carries a mark, and crew keeps the file."""

import base64
import re

from msgspec import Struct

from confine.model.text import one_line

MOST_BYTES = 10 * 2**20
"""For all the images of one message."""
_TYPES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_MARK = re.compile(r"(?m)^\[Image .* #([0-9a-f]{12})\]$")


class Image(Struct, frozen=True):
    data: bytes
    name: str = ""

    @property
    def media_type(self) -> str:
        """Empty if it is no image."""
        return next((kind for kind, start in _TYPES.items() if re.match(start, self.data)), "")

    @property
    def encoded(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def digest(self) -> str:
        import hashlib  # OpenSSL takes long to load

        return hashlib.sha256(self.data).hexdigest()[:12]

    @property
    def mark(self) -> str:
        return f"[Image {one_line(self.name, 100)} #{self.digest}]"


def digests_in(text: str) -> list[str]:
    return list(dict.fromkeys(_MARK.findall(text)))
