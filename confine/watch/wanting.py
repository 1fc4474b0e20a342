"""Which of the things that were withheld a failed job may have wanted. A wrong guess asks a person for a secret."""

import os
import re
from collections.abc import Iterable

from confine.model.events import Flag
from confine.model.profile import Profile

_SOUNDS_LIKE_WANT = re.compile(
    r"(?i)\b(E?40[134]|denied|forbidden|missing|no such|no matching|not found|could not (find|read)"
    r"|(log|logged|sign) ?in|(un)?auth(?!or\b)\w*|ENEEDAUTH|credentials?|password|username|token|config\w*)\b"
)
_RUNS_OTHERS = re.compile(r"(ba|da|z|fi|k)?sh|node|python[\d.]*|ruby|perl|env|-.*")


def wanted(profile: Profile, withheld: Iterable[Flag], job: str, output: str) -> list[Flag]:
    """A variable counts if the job or its output names it. A file counts if they name its reader, and complain."""
    withheld, words = list(withheld), set(re.findall(r"[\w+-]+", f"{job} {output}"))
    variables = [flag for flag in withheld if flag.is_variable and flag.path[1:] in words]
    files = [flag for flag in withheld if not flag.is_variable and _readers(flag) & words]
    credentials = [flag for flag in files if (rule := profile.decide(flag.path)).is_settings or rule.readers]
    return [*variables, *((credentials or files) if _SOUNDS_LIKE_WANT.search(output) else ())]


def _readers(flag: Flag) -> set[str]:
    """The names that the program goes by. A shell's or an interpreter's says nothing of the job."""
    names = (os.path.basename(word) for word in (*flag.process.split()[:1], *flag.command.split()[:3]))
    return {name.partition(".")[0] for name in names if not _RUNS_OTHERS.fullmatch(name)}
