"""Everything about the selected worker, in tabs."""

import time
from collections.abc import Container
from functools import partial
from typing import NamedTuple

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content

from confine.model import actions
from confine.model.changes import Changes
from confine.model.events import Flag
from confine.model.profile import Access, Profile
from confine.model.shown import Machine, Use, Worker
from confine.model.text import in_binary_units, one_line
from tui.asking import Answers
from tui.board import Board
from tui.conversation.blocks import Block, Diff, Note, fact_blocks
from tui.conversation.window import Window
from tui.drafts import message_to, refused_by
from tui.look import access, words
from tui.look.tones import Span, Tone
from tui.widgets.bars import Tabs
from tui.widgets.output import Output
from tui.widgets.pager import Pager
from tui.widgets.toned import drafts_of

_ACCESS_TONES: dict[Access, Tone] = {Access.CLOSED: "bad", Access.WRITE: "good", Access.READ: "plain"}
_DIFF_LINES_PER_BLOCK = 40
_RUN_LINES = 20
TABS = ["Output", "Details", "Profile", "Changes"]
_MEASURE_SECONDS = 3
_REREAD_SECONDS = 10
_MOST_PATCH_LINES = 20_000


def saying(text: str) -> list[Block]:
    return [Note((0, 0), ("", "plain"), text, "dim")]


def use_facts(use: Use, run_output: str) -> list[tuple[str, str]]:
    facts = []
    if use.processes:
        most_memory = f" of {in_binary_units(use.max_memory)}" if use.max_memory else ""
        most_processes = f" of {use.max_processes}" if use.max_processes else ""
        facts.append(("cpu", f"{use.cpu:.0%} of a core"))
        facts.append(("memory", in_binary_units(use.memory) + most_memory))
        facts.append(("processes", f"{use.processes}{most_processes}"))
    facts.append(("disk", f"{words.size(use.disk)} in its private places"))
    if run_output.strip():
        facts.append(("server", "\n".join(run_output.splitlines()[-_RUN_LINES:])))
    return facts


def rules(found: list[tuple[Access, str, str]]) -> list[Block]:
    blocks: list[Block] = []
    for number, (kind, reason, paths) in enumerate(found, 1):
        blocks.append(Note((number, 0), (f"{words.ACCESS[kind]:<10}", _ACCESS_TONES.get(kind, "accent")), reason))
        blocks.append(Note((number, 1), (" " * 10, "plain"), paths, "dim"))
    return blocks


def changes(found: Changes, *, can_land: bool, with_patches: bool) -> list[Block]:
    next_step = "press R to review it, or press M to merge" if can_land else "it can't be merged yet"
    if can_land and found.conflicts:
        next_step = "it conflicts; press U to hand that to the worker"
    elif can_land and any(file.guarded for file in found.files):
        next_step = "press R to read the files that your tools will run, and merge from there"
    blocks = saying(f"{found.branch}: {'nothing is left to merge' if found.merged else next_step}")
    for number, (title, text) in enumerate(found.sections() if with_patches else found.summary(), 1):
        blocks.append(Note((number, -1), ("", "plain"), title, "accent", gap=True))
        lines, size = text.split("\n"), _DIFF_LINES_PER_BLOCK
        blocks += [Diff((number, n), "\n".join(lines[n : n + size])) for n in range(0, len(lines), size)]
    return blocks


class _Launch(NamedTuple):
    profile: Profile | None
    flags: list[Flag]
    machine: Machine
    present: Container[str]
    """The paths of its rules that exist."""


class WorkerPane(Vertical):
    def __init__(self, board: Board) -> None:
        super().__init__()
        self.output = Output()
        self._board = board
        self._host = board.host
        self._worker: Worker | None = None
        self._tabs = Tabs(TABS)
        self._page = Pager(id="page")
        self._beside = Pager(id="beside")
        self._beside.can_focus = False
        self._launches: Answers[_Launch] = Answers(self, self._fill)
        self._uses: Answers[list[tuple[str, str]]] = Answers(self, self._fill)
        self._changes: Answers[list[Block]] = Answers(self, self._fill, keep=1)
        self._openings = 0
        self._shows_all = False

    def compose(self) -> ComposeResult:
        yield self._tabs
        yield Horizontal(self.output, self._page, self._beside)

    @property
    def active(self) -> Pager:
        return self.output if self._tabs.active == "Output" else self._page

    def show(self, worker: Worker | None, *, is_writing: bool) -> None:
        before, self._worker = self._worker, worker
        another = (before and _identity(before)) != (worker and _identity(worker))
        if another or (before and worker and before.folder != worker.folder):
            page = self._board.first_pages.get(worker.name) if worker else None
            self._board.first_pages = {}
            self.output.open(Window(self._host, worker.name, worker.folder, page) if worker else None)
        elif before and worker and (before.newest_flag, before.asks) != (worker.newest_flag, worker.asks):
            self.output.poll_at_once()
        session = f" · {one_line(worker.session_id, 60)}" if worker and worker.session_id else ""
        title = Content(f"{worker.name} · {worker.engine}{session}" if worker else "")
        if (self.border_title or "") != title.markup:
            self.border_title = title
        keys = (refused_by(worker.name), message_to(worker.name)) if worker and not is_writing else ()
        draft = " ".join(map(drafts_of(self).get, keys)).strip()
        unsent = Content(f"m: {one_line(draft, 50)}" if draft else "")
        if (self.border_subtitle or "") != unsent.markup:
            self.border_subtitle = unsent
        self._fill(from_top=another)
        self.update_position()

    def open_tab(self, name: str) -> None:
        had_focus, self._tabs.active = self.active.has_focus, name
        self._openings += 1
        self._shows_all = False
        self.set_class(name != "Output", "-paging")
        self._fill(from_top=True)
        self.update_position()
        if had_focus:
            self.active.focus()

    def show_more(self) -> None:
        if self.active is self.output:
            self.output.toggle_all()
        else:
            self._shows_all = not self._shows_all
            self._fill(from_top=True)

    def clear_search(self) -> None:
        for pager in (self.output, self._page):
            pager.sought = ""
            pager.refresh()

    def on_output_scrolled(self) -> None:
        self.update_position()

    def update_position(self) -> None:
        aside: list[Span] = []
        if self.active is self.output and self.output.top is not None:
            new = self.output.new_lines
            aside = [(f"↓ {words.plural(new, 'new line')}" if new else "paused", "warn"), (" · F follows", "dim")]
        self._tabs.aside = aside
        self._tabs.update()

    def _fill(self, *, from_top: bool = False) -> None:
        worker = self._worker
        if worker is None:
            self._page.show([])
            self._beside.show([])
        elif self._tabs.active != "Output":
            page = {"Details": self._details, "Profile": self._rules, "Changes": self._patches}[self._tabs.active]
            self._page.show(page(worker), from_top=from_top)
        elif self.screen.has_class("-wide"):
            self._beside.show(self._as_blocks(words.facts(worker, self._board.everyone)))

    def _as_blocks(self, facts: list[tuple[str, str]]) -> list[Block]:
        home = self._board.machine.home + "/"
        return fact_blocks([(label, value.replace(home, "~/")) for label, value in facts], whole=self._shows_all)

    def _details(self, worker: Worker) -> list[Block]:
        def measure() -> list[tuple[str, str]]:
            return use_facts(self._host.workers.use(worker.name), self._host.dev_servers.output(worker.name))

        moment = time.monotonic() // _MEASURE_SECONDS if worker.is_live or worker.serving else self._openings
        use = self._uses.get(_identity(worker), measure, moment) or []
        return self._as_blocks([*words.facts(worker, self._board.everyone), *use])

    def _rules(self, worker: Worker) -> list[Block]:
        def read() -> _Launch:
            host, profile = self._host, self._host.workers.profile(worker.name)
            present = host.machine.modes([rule.path for rule in profile.rules] if profile else [], worker.host)
            return _Launch(profile, host.flags.of(worker.name).flags, host.machine.paths(worker.host), present)

        version = worker.state, worker.runs, worker.flags_version, worker.stale_since
        launch, problem = (
            self._launches.get(_identity(worker), read, version),
            self._launches.problem(_identity(worker)),
        )
        if launch is None:
            return saying(problem.with_fix if problem else "Reading its profile…")
        if launch.profile is None:
            return saying("It has not run, so it has no rules yet.")
        profile, machine = launch.profile, launch.machine
        if self._shows_all:
            listed = rules(access.in_full(profile, machine, launch.present))
            return [*saying(f"The rules of {profile.name}. The deepest decides. e folds them."), *listed]
        about = f"{profile.name} (e lists its {len(profile.rules)} rules)"
        return fact_blocks([("profile", about), *access.in_brief(worker, profile, launch.flags, machine)])

    def _patches(self, worker: Worker) -> list[Block]:
        moment = time.monotonic() // _REREAD_SECONDS if worker.is_busy else None
        version = (worker.state, worker.work, worker.size, worker.finished, moment, self._openings)
        blocks = self._changes.get(_identity(worker), partial(self._read_changes, worker), version)
        problem = self._changes.problem(_identity(worker))
        return blocks or saying(problem.with_fix if problem else "Reading the checkout…")

    def _read_changes(self, worker: Worker) -> list[Block]:
        """A large change is only listed here. The review reads it a page at a time."""
        found = self._host.work.changes(worker.name, with_patches=False)
        is_small = sum(file.added + file.removed for file in found.files) <= _MOST_PATCH_LINES
        if is_small:
            found = self._host.work.changes(worker.name)
        return changes(found, can_land=actions.applies("land", worker), with_patches=is_small)


def _identity(worker: Worker) -> tuple[str, float]:
    """A name may be used again."""
    return worker.name, worker.created
