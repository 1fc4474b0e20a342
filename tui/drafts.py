"""What a person has typed and not yet sent. It outlasts a dialog, the dashboard and the terminal."""

import threading
from contextlib import suppress

from confine import files
from confine.host.host import Host
from confine.threads import in_background

PREFERENCE = "drafts"
_MOST = 200


class Drafts:
    def __init__(self, host: Host, stored: str | None) -> None:
        self.history: list[str] = []
        """What was sent from this dashboard, or written over, oldest first."""
        self._host = host
        self._texts = _decode(stored)
        self._unsaved: set[str] = set()
        self._turn = threading.Lock()

    def get(self, key: str) -> str:
        return self._texts.get(key, "")

    def keep(self, key: str, text: str) -> None:
        """An empty one is forgotten."""
        if text != self.get(key):
            self._texts[key] = text
            self._unsaved.add(key)
            in_background(self.save)

    def save(self) -> None:
        """It blocks. Only what has changed here is written, since another dashboard may have drafts too."""
        with self._turn, suppress(OSError):  # on a full disk the next key tries again
            if written := {key: self._texts[key] for key in list(self._unsaved)}:
                stored = _decode(self._host.machine.preference(PREFERENCE))
                kept = [(key, text) for key, text in stored.items() if key not in written]
                kept += [(key, text) for key, text in written.items() if text]
                self._host.machine.set_preference(PREFERENCE, files.encode(dict(kept[-_MOST:])).decode())
                self._unsaved.difference_update(written)
                self._unsaved.update(key for key, text in written.items() if self._texts[key] != text)


def _decode(stored: str | None) -> dict[str, str]:
    return files.decode((stored or "").encode(errors="replace"), dict[str, str]) or {}
