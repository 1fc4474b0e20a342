"""Everything about the selected worker, in tabs."""

from textual import work
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.worker import get_current_worker

from confine.host.base import Host
from confine.model.errors import CrewError
from confine.model.profile import Access, Profile, Rule
from confine.model.status import Status
from confine.model.text import one_line
from tui.conversation.blocks import Block, Diff, Note, fact_blocks
from tui.conversation.window import Window
from tui.look import words
from tui.look.tones import Span, Tone
from tui.widgets.bars import Tabs
from tui.widgets.output import Output
from tui.widgets.pager import Pager

TABS = ["Output", "Details", "Profile", "Changes"]
_ACCESS_TONES: dict[Access, Tone] = {Access.CLOSED: "bad", Access.WRITE: "good", Access.READ: "plain"}
_DIFF_LINES_PER_BLOCK = 40


class WorkerPane(Vertical):
    def __init__(self, host: Host) -> None:
        super().__init__()
        self.output = Output()
        self._host = host
        self._machine = host.machine
        self._status: Status | None = None
        self._profile: Profile | None = None
        self._modes: dict[str, int] = {}
        self._tabs = Tabs(TABS)
        self._page = Pager(id="page")
        self._beside = Pager(id="beside")
        self._beside.can_focus = False

    def compose(self) -> ComposeResult:
        yield self._tabs
        yield Horizontal(self.output, self._page, self._beside)

    @property
    def active(self) -> Pager:
        return self.output if self._tabs.active == "Output" else self._page

    def show(self, status: Status | None) -> None:
        before, self._status = self._status, status
        another = (before and (before.name, before.created)) != (status and (status.name, status.created))
        if another or (before and status and before.folder != status.folder):
            self.output.open(Window(self._host, status.name, status.folder) if status else None)
        if status is not None:
            session = f" · {one_line(status.session_id, 60)}" if status.session_id else ""
            if self.border_title != (title := Content(f"{status.name}{session}")).markup:
                self.border_title = title
            if another or before is None or _launch(before) != _launch(status):
                self._profile = self._host.profile(status.name)
                self._modes = self._host.modes(status.prepared_folders)
                self._fill_page(from_top=another)
            elif self._tabs.active == "Details":
                self._fill_page(from_top=False)
            if self._beside.size.width or another:
                self._beside.show(self._facts(status))
        self.update_position()

    def open_tab(self, name: str) -> None:
        had_focus, self._tabs.active = self.active.has_focus, name
        self.set_class(name != "Output", "-paging")
        self._fill_page(from_top=True)
        self.update_position()
        if had_focus:
            self.active.focus()

    def on_output_scrolled(self) -> None:
        self.update_position()

    def update_position(self) -> None:
        aside: list[Span] = []
        if self.active is self.output and self.output.top is not None:
            new = self.output.new_lines
            aside = [(f"↓ {words.plural(new, 'new line')}" if new else "paused", "warn"), (" · F follows", "dim")]
        self._tabs.aside = aside
        self._tabs.update()

    def _facts(self, status: Status) -> list[Block]:
        home = self._machine.home + "/"
        facts = words.facts(status, self._profile, self._modes)
        return fact_blocks([(label, value.replace(home, "~/")) for label, value in facts])

    def _fill_page(self, *, from_top: bool) -> None:
        status = self._status
        if status is None:
            return
        match self._tabs.active:
            case "Details":
                self._page.show(self._facts(status), from_top=from_top)
            case "Profile":
                self._page.show(self._rules(), from_top=from_top)
            case "Changes":
                if from_top:
                    self._page.show(_saying("Reading the checkout…"), from_top=True)
                self._load_changes(status.name, can_land="land" in status.actions)

    def _rules(self) -> list[Block]:
        if self._profile is None:
            return _saying("It has not run, so it has no rules yet.")
        # What matters most comes first: the deepest rule decides, whatever the order on screen.
        rank = {Access.WRITE: 1, Access.CLOSED: 2, Access.OWN: 3, Access.PRIVATE: 4, Access.COPY: 5, Access.READ: 6}
        groups: dict[tuple[Access, str], list[Rule]] = {}
        projects = self._machine.projects
        for rule in sorted(self._profile.rules, key=lambda rule: 0 if rule.path == projects else rank[rule.access]):
            groups.setdefault((rule.access, rule.reason), []).append(rule)
        hosts = self._profile.hosts
        network = "open" if hosts is None else "only " + ", ".join(hosts)
        blocks = _saying(f"Profile {self._profile.name}. The deepest rule decides. Network: {network}.")
        for number, ((access, reason), rules) in enumerate(groups.items(), 1):
            paths = ", ".join(self._machine.abbreviate(rule.path) + "*" * rule.prefix for rule in rules)
            blocks.append(
                Note((number, 0), (f"{words.ACCESS[access]:<10}", _ACCESS_TONES.get(access, "accent")), reason)
            )
            blocks.append(Note((number, 1), (" " * 10, "plain"), paths, "dim"))
        return blocks

    @work(thread=True, exclusive=True)
    def _load_changes(self, name: str, *, can_land: bool) -> None:
        try:
            changes = self._host.changes(name)
        except (CrewError, OSError) as error:
            blocks = _saying(CrewError.of(error).with_fix)
        else:
            next_step = "press M to merge" if can_land else "it can't be merged yet"
            if can_land and changes.conflicts:
                next_step = "it conflicts; press U to hand that to the worker"
            elif can_land and any(file.guarded for file in changes.files):
                next_step = f"read the files that your tools will run, then: crew merge --trust {name}"
            verdict = "nothing is left to merge" if changes.merged else next_step
            blocks = _saying(f"{changes.branch}: {verdict}")
            for number, (title, text) in enumerate(changes.sections(), 1):
                blocks.append(Note((number, -1), ("", "plain"), title, "accent", gap=True))
                lines, size = text.split("\n"), _DIFF_LINES_PER_BLOCK
                blocks += [Diff((number, n), "\n".join(lines[n : n + size])) for n in range(0, len(lines), size)]
        if not get_current_worker().is_cancelled:
            self.app.call_from_thread(self._show_changes, name, blocks)

    def _show_changes(self, name: str, blocks: list[Block]) -> None:
        if self._tabs.active == "Changes" and self._status and self._status.name == name:
            self._page.show(blocks)


def _launch(status: Status) -> object:
    """While this stays the same, so do the worker's profile and the folders that were prepared for it."""
    return status.state, status.runs, status.prepared_folders


def _saying(text: str) -> list[Block]:
    return [Note((0, 0), ("", "plain"), text, "dim")]
