"""Folds raw denials into flags: one row for each thing that happened, with a true count, in bounded memory."""

import os
import re
import time
from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial

from msgspec import Struct, structs

from confine.flags.ranking import Describe, clears_a_cache, is_tool_noise, rank
from confine.flags.withheld import Withheld
from confine.model.denial import Actor, Denial
from confine.model.events import Finding, Flag, Source, ToolCall
from confine.model.paths import within
from confine.model.profile import Access, Profile
from confine.policy import mentions
from confine.policy.given import secrets
from confine.policy.places import Places

MOST_ROWS = 2000
_MOST_ALIKE = 200
"""After this many rows for one rule in one tool call, further paths share a row for each process."""
_MOST_OF_A_SEARCH = 3
"""The same, for what one command is refused only because it was not given."""
_MOST_CALLS = 256
_MOST_WORDS = 64
_UPWARDS = re.compile(r"""(?:\.\./)+([^\s'"`;|&<>()]*[^\s'"`;|&<>()/])""")

_Key = tuple[str | None, str, bool]
"""The tool call, the path, and whether it is routine."""
_EARLIER = ("(earlier attempts)", "(earlier attempts)", "(earlier high attempts)", "(earlier high attempts)")
"""The row into which those of each worth are folded."""
_new_row = partial(Flag, id=0, worker="", time=0.0)
"""`Ledger._add` fills these three in."""
_WITHHELD_VARIABLE = _new_row(
    path="",
    reason="a variable that holds a secret is passed only by name",
    about="one of your variables",
    rule="pass_env",
    process="the environment",
    source="sandbox",
    severity="low",
    routine=True,
    withheld=True,
    allowable=True,
)


class _Call(Struct, frozen=True):
    id: str
    summary: str
    offset: int
    closed_paths: tuple[str, ...]
    """The paths in its text that the worker may not read."""
    named_paths: tuple[str, ...]
    """Where each of its words leads, were it a path."""
    endings: tuple[str, ...]
    """How its paths that go up with `..` end. Where they start is unknown, since the agent may have changed folder."""


class LaunchFacts(Struct, frozen=True):
    """What the ledger needs to know of one launch."""

    profile: Profile
    folder: str
    is_housekeeping: Callable[[Denial], bool]
    """Asked only of the agent's own process."""
    resolve: Callable[[str], str]
    """Where a path leads for the worker."""
    withheld_variables: tuple[str, ...] = ()


class Ledger:
    def __init__(self, worker: str, places: Places, earlier: list[Flag], describe: Describe) -> None:
        self._worker = worker
        self._variables = {**places.env, "HOME": places.home, "CLAUDE_CONFIG_DIR": places.config}
        self._describe = lru_cache(_MOST_ALIKE)(describe)
        self._rows: dict[_Key, Flag] = {(flag.call, flag.path, flag.routine): flag for flag in earlier}
        self._next_id = max((flag.id for flag in earlier), default=0) + 1
        self._running: dict[str, _Call] = {}
        self._finished: dict[str, _Call] = {}
        self._by_worth: list[dict[_Key, None]] = [{} for _ in _EARLIER]
        """The rows that may be folded, oldest first."""
        for key, flag in self._rows.items():
            self._note_worth(key, flag)
        self._alike: Counter[tuple[str | None, ...]] = Counter()
        self._withheld = Withheld()
        self._has_launched = False
        self._by_stop: dict[tuple[str, str], tuple[_Key, bool]] = {}
        """For a call and a closed component: its row, and whether only the engine has been seen there."""

    def watch(self, launch: LaunchFacts) -> None:
        """Judge what follows by a new launch."""
        self._launch, self._profile, self._has_launched = launch, launch.profile, True
        self._withheld.launch_began()
        self.calls_ended()

    @property
    def flags(self) -> list[Flag]:
        return sorted(self._rows.values(), key=lambda flag: flag.id)

    def call_started(self, call: ToolCall, offset: int) -> None:
        spelled = [*mentions.paths_in(call.summary, self._launch.folder, self._variables)][:_MOST_WORDS]
        spelled.append(os.path.join(self._launch.folder, mentions.expand(call.summary, self._variables)))  # one path
        named = tuple(dict.fromkeys(self._launch.resolve(path) for path in spelled if "\0" not in path))
        climbs = tuple("/" + rest for rest in _UPWARDS.findall(call.summary)[:_MOST_WORDS])
        closed = tuple(filter(self._is_closed, named))
        if not self._running:
            self._withheld.job_began()
        self._running[call.id] = _Call(call.id, f"{call.tool} {call.summary}"[:500], offset, closed, named, climbs)
        if len(self._running) > _MOST_CALLS:
            self.call_ended(next(iter(self._running)))

    def call_ended(self, call_id: str) -> None:
        call = self._running.pop(call_id, None)
        if call and call.closed_paths:
            self._finished[call_id] = call
        if len(self._finished) > _MOST_CALLS:
            del self._finished[next(iter(self._finished))]
        self._by_stop = {key: value for key, value in self._by_stop.items() if key[0] != call_id}
        self._alike = Counter({key: count for key, count in self._alike.items() if key[0] != call_id})

    def calls_ended(self) -> None:
        for call_id in list(self._running):
            self.call_ended(call_id)

    def job_failed(self, job: str, output: str, offset: int) -> list[Flag]:
        """What the job that has just failed may have missed, unless that has been said already in this launch.

        Nobody sees a program look for a variable, so each that was withheld is listed now.
        """
        if not self._has_launched:
            return []
        variables = [f"${name}" for name in self._launch.withheld_variables]
        for path in variables:
            if (None, path, True) not in self._rows:
                self._add((None, path, True), structs.replace(_WITHHELD_VARIABLE, path=path, offset=offset))
        wanted = self._withheld.missed(self._profile, variables, self._routine_row, job, output)
        missed = [structs.replace(flag, missed=True) for flag in wanted]
        self._rows.update(((None, flag.path, True), flag) for flag in missed)
        return missed

    def summary_of(self, call_id: str) -> str:
        return self._running[call_id].summary if call_id in self._running else ""

    def denied(self, denial: Denial, offset: int) -> Flag | None:
        """Count a denial. Returns its flag if that is a new row."""
        if denial.operation == "connect":
            return self._connection_denied(denial, offset)
        stop = denial.stopped_at or denial.path
        call, named = self._call_for(denial.path, stop)
        rule = self._profile.decide(denial.path)
        is_noise = is_tool_noise(denial) and not (rule.is_closed_by_name or rule.access is Access.OWN)
        is_noise |= rule.withheld and not denial.went_on and denial.operation == "read" and _is_a_guess(denial)
        is_own_state = denial.went_on and rule.access is Access.PRIVATE and not rule.is_settings
        is_housekeeping = denial.actor.is_engine and (is_own_state or self._launch.is_housekeeping(denial))
        if (is_noise or is_housekeeping) and not named:
            return self._count(denial, None, offset, routine=True)
        is_a_probe = denial.went_on and not named and not _is_an_argument(denial)
        if rule.is_settings or is_a_probe or clears_a_cache(denial):
            return self._count_withheld(denial, offset)
        if call is None or denial.stopped_at is None:
            return self._count(denial, call, offset)

        # Claude looks at each path in a command many times before it runs it. Those looks and the command's own
        # attempt are one thing, and the row names the command, since that is what the person recognises.
        key, engine_only = self._by_stop.get((call.id, stop), (None, False))
        if denial.actor.is_engine:
            if key in self._rows:
                if engine_only:
                    self._repeat(key)
                return None
            denial = structs.replace(denial, path=named or denial.path)
        elif engine_only and key in self._rows:
            row = self._forget(key)
            key = (call.id, denial.path, False)
            self._by_stop[call.id, stop] = key, False
            if key not in self._rows:
                fresh = self._row_for(denial, call, offset, row.source)
                self._rows[key] = structs.replace(fresh, id=row.id, worker=row.worker, time=row.time)
                self._note_worth(key, self._rows[key])
                return None
        if len(self._by_stop) < MOST_ROWS:
            self._by_stop[call.id, stop] = (call.id, denial.path, False), denial.actor.is_engine
        return self._count(denial, call, offset)

    def guard_refused(self, call_id: str, offset: int) -> Flag | None:
        """The agent's own guard stopped a call. That is a flag if it aimed at a closed path and has none yet."""
        call = self._running.get(call_id) or self._finished.get(call_id)
        if call is None or not call.closed_paths or any(key[0] == call_id for key in self._rows):
            return None
        return self._count(Denial(call.closed_paths[0], "read", Actor("claude")), call, offset, source="agent")

    def noticed(self, finding: Finding, offset: int) -> Flag | None:
        """Something a watcher found, which no process was seen doing."""
        path = finding.path
        key: _Key = (None, path, False)
        if key in self._rows and self._rows[key].source == "watcher":
            return None
        about = finding.about or "the place where its conversation is saved"
        row = _new_row(
            path=path, reason=finding.reason, about=about, process="unknown", operation="write", source="watcher"
        )
        key = key if key not in self._rows else ("watcher", path, False)
        return self._add(key, structs.replace(row, offset=offset))

    def _routine_row(self, path: str) -> Flag | None:
        return self._rows.get((None, path, True))

    def _connection_denied(self, denial: Denial, offset: int) -> Flag | None:
        call = next(reversed(self._running.values()), None)
        if denial.is_withdrawn:
            key = (call.id if call else None, denial.path, False)
            if key in self._rows:
                row = structs.replace(self._forget(key), routine=True, severity="low", allowable=False)
                self._rows[key[0], key[1], True] = row
                self._note_worth((key[0], key[1], True), row)
            return None
        routine = denial.went_on or (denial.actor.is_engine and self._launch.is_housekeeping(denial))
        return self._count(denial, None if routine else call, offset, routine=routine)

    def _is_closed(self, path: str) -> bool:
        rule = self._profile.decide(path)
        return rule.is_closed_by_name or rule.engine_only or (rule.withheld and os.path.lexists(path))

    def _count_withheld(self, denial: Denial, offset: int) -> Flag | None:
        """A tool has looked for its own settings, and gone on without them."""
        if not os.path.lexists(denial.path):
            # The overlay asks about a missing folder only once, so the row has to stand for every file in it.
            denial = structs.replace(denial, path=denial.stopped_at or denial.path)
        key = (None, denial.path, True)
        if key in self._rows:  # whether it was missed goes by who has asked last
            self._rows[key] = _blamed_on(denial.actor, self._rows[key])
        self._withheld.note(denial.path)
        return self._count(denial, None, offset, routine=True, withheld=True)

    def _call_for(self, path: str, stop: str) -> tuple[_Call | None, str | None]:
        """The running call that names the path, with its spelling there; or else the newest running call."""
        calls = list(reversed(self._running.values()))
        for call in calls:
            if path in call.named_paths or path.endswith(call.endings):
                return call, path
        for call in calls:
            for named in call.closed_paths:
                if within(named, stop):
                    return call, named
        return (calls[0] if calls else None), None

    def _count(
        self,
        denial: Denial,
        call: _Call | None,
        offset: int,
        *,
        routine: bool = False,
        withheld: bool = False,
        source: Source = "sandbox",
    ) -> Flag | None:
        call_id = call.id if call else None
        key = (call_id, denial.path, routine)
        if self._repeat(key):
            return None
        row = self._row_for(denial, call, offset, source)
        if self._is_one_of_many(denial, row, "withheld" if withheld else "routine" if routine else ""):
            more = "more paths" if routine or row.severity == "low" else "more closed paths"
            path = f"{row.rule.rstrip('/')}/… ({more}, by {denial.actor.name})"
            row, key = structs.replace(row, path=path, allowable=False), (call_id, path, routine)
            if self._repeat(key):
                return None
        if routine:
            can_be_given = withheld and row.allowable
            row = structs.replace(row, routine=True, allowable=can_be_given, withheld=can_be_given, severity="low")
        return self._add(key, row)

    def _is_one_of_many(self, denial: Denial, row: Flag, kind: str) -> bool:
        """A real conversation or secret keeps its own row even in a flood: it is the one that a person has to see."""
        if not kind and row.severity == "high" and denial.stopped_at and os.path.lexists(denial.path):
            return False
        if len(self._alike) > MOST_ROWS:
            self._alike.clear()
        is_a_search = not kind and row.severity == "low" and denial.operation == "read"
        group = (row.call, kind or row.rule, row.severity, denial.actor.command if is_a_search else "")
        self._alike[group] += 1
        return self._alike[group] > (_MOST_OF_A_SEARCH if is_a_search else _MOST_ALIKE)

    def _row_for(self, denial: Denial, call: _Call | None, offset: int, source: Source) -> Flag:
        if denial.operation == "connect":
            rule, reason, allowable = "network", f"profile {self._profile.name} does not list this host", True
            reason = "local and private addresses are closed, unless they are allowed" if denial.about else reason
        elif denial.operation == "nest":
            rule, reason, allowable = "nested_sandboxes", "from one, it could replace git's config and hooks", True
        else:
            decided = self._profile.decide(denial.path)
            rule, reason = decided.path, decided.reason
            allowable = self._profile.can_open(denial.path) and not secrets.is_named_like_a_conversation(denial.path)
        severity, about = rank(self._profile, denial, self._describe)
        row = _new_row(
            path=denial.path,
            operation=denial.operation,
            process="",
            rule=rule,
            reason=reason,
            allowable=allowable,
            severity=severity,
            about=about,
            source=source,
            call=call.id if call else None,
            call_summary=call.summary if call else "",
            offset=call.offset if call else offset,
        )
        return _blamed_on(denial.actor, row)

    def _repeat(self, key: _Key) -> bool:
        """Count one more on a row, if there is one."""
        row = self._rows.get(key)
        if row:
            self._rows[key] = structs.replace(row, count=row.count + 1)
        return row is not None

    def _add(self, key: _Key, row: Flag) -> Flag:
        self._rows[key] = flag = structs.replace(row, id=self._next_id, worker=self._worker, time=time.time())
        self._next_id += 1
        self._note_worth(key, flag)
        while len(self._rows) > MOST_ROWS:
            self._fold_oldest()
        return flag

    def _note_worth(self, key: _Key, flag: Flag) -> None:
        """Routine probes are worth least, then low flags, then high ones for a name that hit nothing."""
        if flag.path not in _EARLIER:
            worth = 0 if flag.routine else 1 if flag.severity == "low" else 2 + os.path.lexists(flag.path)
            self._by_worth[worth][key] = None

    def _forget(self, key: _Key) -> Flag:
        for keys in self._by_worth:
            keys.pop(key, None)
        return self._rows.pop(key)

    def _fold_oldest(self) -> None:
        """Folds the oldest of the rows that are worth least, so that no number of low flags can push a high one out."""
        worth, keys = next((worth, keys) for worth, keys in enumerate(self._by_worth) if keys)
        oldest = self._forget(next(iter(keys)))
        into = (None, _EARLIER[worth], oldest.routine)
        total = oldest.count + (self._rows[into].count if into in self._rows else 0)
        reason = f"only {MOST_ROWS} flags keep a row of their own"
        self._rows[into] = structs.replace(
            oldest, path=into[1], reason=reason, count=total, call=None, allowable=False, withheld=False, missed=False
        )


def _blamed_on(actor: Actor, row: Flag) -> Flag:
    return structs.replace(row, process=actor.name[:100], command=actor.command[:500])


def _is_a_guess(denial: Denial) -> bool:
    """Whether a program tried a path of its own accord, and would have found nothing outside the sandbox either."""
    return not os.path.lexists(denial.path) and not _is_an_argument(denial)


def _is_an_argument(denial: Denial) -> bool:
    """Whether the process was told to open this, and did not look for it by itself.

    `sh -c 'cat x'` looks for `cat` in every folder on PATH, so a bare word stands only for a file that is there.
    """
    is_there = os.path.lexists(denial.path)
    words = [word.strip("'\"") for word in denial.actor.command.split()[1:] if is_there or "/" in word]
    return any(word == denial.path or denial.path.endswith("/" + word.removeprefix("~/")) for word in words if word)
