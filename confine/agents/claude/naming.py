"""Finds the folder in which Claude saves a start folder's conversations."""

import glob
import itertools
import os
import re
from contextlib import suppress

from msgspec import Struct

from confine import files
from confine.model.errors import Refused
from confine.policy.places import Places
from confine.policy.session import LONGEST_CERTAIN_PATH, project_name

_FIRST_RECORDS = 50
_LONGEST_RECORD = 2**20


class _Record(Struct):
    cwd: str | None = None


def project_folder(places: Places, folder: str) -> str:
    """Claude's versions disagree on long and non-ASCII paths, so for those a conversation that it saved has to show."""
    guess = project_name(folder)
    if folder.isascii() and len(folder) <= LONGEST_CERTAIN_PATH:
        return f"{places.projects}/{guess}"
    start = _letters(guess[:150])
    names = os.listdir(places.projects) if os.path.isdir(places.projects) else []
    alike = [f"{glob.escape(places.projects)}/{name}/*.jsonl" for name in names if _letters(name).startswith(start)]
    transcripts = [path for pattern in alike for path in glob.glob(pattern) if os.path.isfile(path)]
    for transcript in sorted(transcripts, key=os.path.getmtime, reverse=True):
        if _started_in(transcript) == folder:
            return os.path.dirname(transcript)
    why = f"it is {len(folder)} characters long" if folder.isascii() else "it has non-ASCII characters"
    fix = "Run claude there once and send it a message; its saved conversation confirms the name. Or use --checkout."
    raise Refused("folder_name_uncertain", f"Claude's name for {folder} is uncertain: {why}.", fix, folder)


def _letters(name: str) -> str:
    return re.sub("[^A-Za-z0-9]", "", name)


def _started_in(transcript: str) -> str | None:
    with suppress(OSError), open(transcript, "rb") as file:
        for line in itertools.islice(iter(lambda: file.readline(_LONGEST_RECORD), b""), _FIRST_RECORDS):
            record = files.decode(line, _Record)
            if record and record.cwd:
                return record.cwd
    return None
