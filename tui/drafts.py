"""What a person has typed and not yet sent. It outlasts a dialog, the dashboard and the terminal."""

import re
import shlex
import threading
from contextlib import suppress

from confine import files
from confine.host.host import Host
from confine.threads import in_background

PREFERENCE = "drafts"
TASK = "task"
_MESSAGE, _REFUSED = "message to ", "refused by "
_PROSE = (TASK, _MESSAGE, _REFUSED)
_MOST = 200
_DROPPED = "dropped images"
_SET_ASIDE = "set aside: "
_IMAGE = re.compile(r"(?i)/[^\n]{1,1000}\.(png|jpe?g|gif|webp)")


class Drafts:
    def __init__(self, host: Host, stored: str | None) -> None:
        self._host = host
        self._texts = _decode(stored)
        self._saved = dict(self._texts)
        self.history = [text for key, text in self._texts.items() if key.startswith(_SET_ASIDE)]
        """What was set aside, and what was sent from this dashboard, oldest first."""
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

    def set_aside(self, text: str) -> None:
        """For a draft that something else takes the place of. The arrows recall it, until it is sent."""
        if text.strip():
            self.history.append(text)
            self.keep(_SET_ASIDE + text.strip(), text)

    def sent(self, text: str) -> None:
        self.history.append(text)
        self.keep(_SET_ASIDE + text, "")

    def give_back(self, worker: str, text: str) -> None:
        """What a worker could not be told goes to its reply box. It blocks, since the dashboard may have been left."""
        key = refused_by(worker)
        self.keep(key, f"{self.get(key)}\n{text}".strip())
        self.save()

    def drop(self, pasted: str) -> str:
        """What to show for a paste. A file that is dropped on a terminal comes as its path, quoted for a shell."""
        try:
            paths = shlex.split(pasted) if len(pasted) < 10_000 else []
        except ValueError:
            return pasted
        if not paths or not all(map(_IMAGE.fullmatch, paths)):
            return pasted
        self.keep(_DROPPED, "\n".join([*self.get(_DROPPED).splitlines(), *paths][-_MOST:]))
        return "".join(f"[Image: {path}] " for path in paths)

    def images_in(self, text: str) -> list[str]:
        """Only those that the person has dropped. The rest of a text may have come from a worker."""
        return [path for path in dict.fromkeys(self.get(_DROPPED).splitlines()) if f"[Image: {path}]" in text]

    def save(self) -> None:
        """It blocks. Only what has changed here is written, since another dashboard may have drafts too."""
        with self._turn, suppress(OSError):  # on a full disk the next key tries again
            if written := {key: self._texts[key] for key in list(self._unsaved)}:
                stored = _decode(self._host.machine.preference(PREFERENCE))
                for key in [key for key in written if key.startswith(_PROSE) and key in stored]:
                    if stored[key] not in (self._saved.get(key), written[key]):  # the other dashboard's
                        self.history.append(stored[key])
                        aside = _SET_ASIDE + stored[key].strip()
                        self._texts[aside] = written[aside] = stored[key]
                kept = [(key, text) for key, text in stored.items() if key not in written]
                kept += [(key, text) for key, text in written.items() if text]
                self._host.machine.set_preference(PREFERENCE, files.encode(dict(kept[-_MOST:])).decode())
                self._saved |= written
                self._unsaved.difference_update(written)
                self._unsaved.update(key for key, text in written.items() if self._texts[key] != text)


def message_to(worker: str) -> str:
    return _MESSAGE + worker


def refused_by(worker: str) -> str:
    return _REFUSED + worker


def _decode(stored: str | None) -> dict[str, str]:
    return files.decode((stored or "").encode(errors="replace"), dict[str, str]) or {}
