"""Review of a worker's change: its files beside the diff, comments for the worker, and the ways to land it."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec import structs
from textual import events
from textual.binding import Binding, BindingType
from textual.containers import Container, VerticalScroll
from textual.content import Content
from textual.widget import Widget

from confine.model import actions
from confine.model.changes import ChangedFile, Comment, Receipt, Spot, as_message
from confine.model.shown import Worker
from confine.model.text import one_line
from tui.asking import Answers, ask_then, begin
from tui.look import keys, words
from tui.messages import FlashKind, HoldKeys
from tui.review import receipt
from tui.review.change import Change
from tui.review.reader import Reader, file_title, summary, warnings, why_empty
from tui.screens.acting import STEERING, Acting
from tui.screens.base import ANYWHERE, Desk
from tui.screens.requests import started
from tui.widgets.bars import Line
from tui.widgets.diff import DiffView, FileList, ReceiptPanel, viewed_key
from tui.widgets.pager import Pager, Said

if TYPE_CHECKING:
    from textual.widgets import Input

_BESIDE_FROM = 110
_ROOM_FOR_BOTH = 40
"""On a screen with fewer lines, the receipt makes way for the diff at the first key."""
_PATIENCE = 3
"""A comment that is typed ahead of its line must not be taken for keys."""
_KEYS = {
    "v": "viewed", "c": "comment", "X": "discard", "d": "new", "t": "receipt", "/": "search", "|": "split", "o": "edit",
    "e": "widen", "D": "drop", "]": "file(1)", "[": "file(-1)", "}": "hunk(1)", "{": "hunk(-1)",
}  # fmt: skip
_OF_A_FILE = ("viewed", "comment", "edit", "hunk", "file", "search", "split", "widen", "drop")


class ReviewView(Acting):
    AUTO_FOCUS = "FileList"
    SEARCH_HINT = "Search every file's diff and path. Enter finds the next match."
    CSS_PATH = "../look/review.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        *keys.bindings(
            ANYWHERE | STEERING | _KEYS, "W v c B d M e D t m / | U P escape", {"D": "drop file", "e": "more lines"}
        ),
        Binding("space", "page", show=False),
    ]

    def __init__(self, desk: Desk, name: str) -> None:
        super().__init__(desk)
        self._worker = name
        self._reader = Reader(self, self.host, name, self.update)
        self._files = FileList(self._reader)
        self._diff = DiffView()
        self._heading = Line(id="heading")
        self._said = Said()
        self._answer = VerticalScroll(self._said, id="answer")
        self._receipt = ReceiptPanel()
        self._receipts: Answers[Receipt] = Answers(self, self.update)
        self._standing: object = None
        self._found: Spot | None = None
        """A match in a file that is still being fetched."""

    def body(self) -> Iterable[Widget]:
        return [self._heading, self._receipt, Container(self._files, self._diff, id="panes"), self._answer]

    @property
    def reading(self) -> Pager:
        return self._diff

    @property
    def selected_name(self) -> str:
        return self._worker

    @property
    def _file(self) -> ChangedFile | None:
        return self._files.file(self._files.current)

    def on_mount(self) -> None:
        self.set_class(self.app.size.width >= _BESIDE_FROM, "-wide")
        begin(self, self._reader.follow)
        self._hold_keys()

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(event.size.width >= _BESIDE_FROM, "-wide")

    def _hold_keys(self, is_over: Callable[[], bool] = lambda: True) -> None:
        self.app.post_message(HoldKeys(lambda: is_over() and not self._reader.is_waiting, _PATIENCE))

    def update_body(self) -> None:
        reader, worker = self._reader, self.selected
        if worker is None:
            self.leave()
            return
        standing = worker.state, worker.work, worker.size, worker.finished
        if self._standing not in (None, standing):
            reader.look_again()
        self._standing = standing
        self._files.show(range(reader.change.overview.listed if reader.change else 0))
        if reader.moved_to is not None:
            self._files.select(reader.moved_to)
            reader.moved_to = None
        self._heading.show(summary(self.board.workers[self._worker], reader))
        self.show_line("warnings", warnings(reader), self._receipt)
        self._answer.display = reader.marks.commented_on is not None
        if self._answer.display:
            self._answer.border_title = "It is at work" if worker.is_busy else "Its answer"
            self._said.show(words.doing(worker) if worker.is_busy or worker.asks else worker.detail or worker.result)
        if self._receipt.display:
            version = standing, worker.work_id, worker.flags
            read = self._receipts.get(worker.name, partial(self.host.work.receipt, worker.name), version)
            self._receipt.show(receipt.rows(worker, read, self.board.machine.abbreviate))
        self._show_file()

    def on_key(self, event: events.Key) -> None:
        if event.key not in ("t", "V", "question_mark") and self.size.height < _ROOM_FOR_BOTH:
            self._receipt.display = False

    def flash(self, text: str, kind: FlashKind = "plain", command: str | None = None) -> None:
        super().flash(text, kind, command)
        if kind == "error":  # a merge is often refused because the work has changed
            self._reader.look_again()

    def action_receipt(self) -> None:
        self._receipt.display = not self._receipt.display
        self.update()

    def _show_file(self) -> None:
        reader, number, file = self._reader, self._files.current, self._file
        if reader.change and file and number is not None:
            before, reader.current_file = reader.current_file, file
            if (
                file.group == "conflict"
                and not self._found
                and (before is None or viewed_key(before) != viewed_key(file))
            ):
                self._go_to_conflict(reader.change, number)
            comments = [comment for comment in reader.marks.comments if comment.path == file.path]
            self._diff.show_file(reader.change, number, file, comments)
            if self._found and self._found.file == number:
                self._diff.go_to_line(self._found.line)
                self._found = None
        elif number is None:
            self._diff.say(why_empty(reader))
        title = Content(one_line(file_title(file, number or 0, len(self._files.rows))) if file else "")
        if (self._diff.border_title or "") != title.markup:
            self._diff.border_title = title

    def _go_to_conflict(self, change: Change, number: int) -> None:
        def go(found: Spot | None) -> None:
            if found and found.file == number and self._spot == Spot(number, 0):
                self._diff.go_to_line(found.line)

        self._hold_keys(ask_then(self, partial(change.search, "<<<<<<< ", Spot(number, -1)), go))

    def on_table_moved(self) -> None:
        self._show_file()
        if self._files.rows:
            self._hold_keys()

    def on_diff_view_moved(self) -> None:
        self._hold_keys()

    def on_table_chosen(self) -> None:
        self._diff.focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        marks = self._reader.marks
        if action == "discard" or (parameters == ("send_back",) and marks.comments):
            return bool(marks.comments)
        if action == "new":
            return marks.commented_on is not None
        return bool(self._files.rows) if action in _OF_A_FILE else super().check_action(action, parameters)

    def why_not(self, action: str, parameters: tuple[object, ...]) -> str:
        if action == "discard" or parameters == ("send_back",):
            return "There are no comments to act on. Press c on a line."
        if action == "new":
            return "You have sent no comments on this change, so all of it is new."
        return "There is no file to show." if action in _OF_A_FILE else super().why_not(action, parameters)

    def action_steer(self, action: actions.Action) -> None:
        if action == "send_back" and self._reader.marks.comments:
            self._send_comments()
        else:
            super().action_steer(action)

    async def action_back(self) -> None:
        if await self.close_search():
            self._diff.focus()
        elif not self._files.has_focus:
            self._diff.sought = ""
            self._diff.refresh()
            self._files.focus()
        else:
            self.leave()

    # Reading

    def action_file(self, direction: int) -> None:
        self._files.action_move(direction)

    def action_page(self) -> None:
        self._diff.action_pages(1)

    def action_widen(self) -> None:
        async def once_it_is_read() -> None:
            while (change := self._reader.change) and (change.is_waiting or change.is_reading_whole):
                await asyncio.sleep(0.02)
            if not self._diff.widen():
                self.flash("This file is too large for more to be shown here. o opens it in your editor.")

        waiting = begin(self, once_it_is_read)
        self._hold_keys(lambda: waiting.is_finished)

    def action_split(self) -> None:
        self._diff.prefers_split = not self._diff.is_split
        self._diff.redraw()

    def action_new(self) -> None:
        self._reader.wants_new = not self._reader.wants_new
        self._reader.look_again()

    @property
    def _spot(self) -> Spot:
        return Spot(self._files.current or 0, self._diff.line_in_diff)

    def action_hunk(self, direction: int) -> None:
        def go(line: int | None) -> None:
            if line is None:
                self.action_file(direction)
            else:
                self._diff.go_to_line(line)

        if self._reader.change:
            self._hold_keys(ask_then(self, partial(self._reader.change.hunk_beside, self._spot, direction), go))

    def on_input_submitted(self, event: "Input.Submitted") -> None:
        self._diff.sought = event.value
        change, text = self._reader.change, self._diff.sought

        def go(found: Spot | None) -> None:
            if found is None:
                self.flash("No match.")
            elif change is self._reader.change:
                self._found = found
                self._files.select(found.file)

        if change and text:
            self._hold_keys(ask_then(self, partial(change.search, text, self._spot), go))

    def action_edit(self) -> None:
        file, row = self._file, self._diff.row
        if file and self.selected:
            self.steering.edit(self.selected, file.path, row.subject.new if row else 0)

    def action_drop(self) -> None:
        name, file = self._worker, self._file

        def drop(path: str) -> str:
            self.host.work.drop(name, path)
            return f"Dropped {path} from {name}'s work."

        if file:
            text = (
                "In the checkout it is put back as it was. A rewind to the last turn, under H, brings the change back."
            )
            text += "\n\nIf the worker has committed it, a merge squashes, so that it stays out of your history."
            self.steering.confirm(name, f"Drop {file.path}?", text, partial(drop, file.path), self._reader.look_again)

    # Marks and comments

    def _mark(self, **changes: Any) -> None:
        marks = self._reader.marks = structs.replace(self._reader.marks, **changes)
        self.steering.in_order(("marks", self._worker), partial(self.host.work.set_marks, self._worker, marks))
        self.update()

    def action_viewed(self) -> None:
        file, viewed = self._file, self._reader.marks.viewed
        if file and self._files.is_viewed(file):
            self._mark(viewed={path: blob for path, blob in viewed.items() if path != viewed_key(file)})
        elif file:
            self._mark(viewed=viewed | {viewed_key(file): file.blob})
            self.action_file(1)

    def action_comment(self) -> None:
        from tui.screens.dialogs import Compose  # Textual's text editor would slow the opening

        file, row = self._file, self._diff.row
        if file is None or row is None:
            self.flash("This line has not been read yet.")
            return
        here = [each for each in self._reader.marks.comments if each.path == file.path and each.line in row.members]
        blank = Comment(file.path, row.subject, "")

        def written(text: str | None) -> None:
            if text is not None:
                self.steering.drafts.keep(dialog.draft, "")
                others = [each for each in self._reader.marks.comments if each not in here]
                self._mark(comments=[*others, structs.replace(blank, text=text)] if text else others)

        draft = "\n".join(each.text for each in here)
        hint, line = "It is kept until you press B", one_line(row.subject.text.strip(), 200)
        dialog = Compose(f"Comment on {blank.place}", draft, hint, about=line)
        self.app.push_screen(dialog, written)

    def action_discard(self) -> None:
        text = as_message(self._reader.marks.comments).partition("\n\n")[2]
        self.steering.choose("Discard these comments?", text, {"y": "yes"}, lambda _: self._mark(comments=[]))

    def _send_comments(self) -> None:
        name, reader, worker = self._worker, self._reader, self.selected
        comments, whole = reader.marks.comments, reader.whole
        if worker is None or whole is None or not actions.applies("send", worker):
            self.flash(self.why_not("steer", ("send",)))
            return
        message = as_message(comments)

        def sent() -> None:
            reader.wants_new = True
            self._mark(comments=[each for each in reader.marks.comments if each not in comments])
            reader.look_again()

        def deliver() -> str:
            return started(self.host.workers.send(name, message), "Sent your comments to")

        def confirmed(_: str) -> None:
            self._mark(commented_on=whole.version)  # first, so that the host keeps this version
            self.steering.in_order(("marks", name), deliver, sent)

        self.steering.choose(f"Send this to {name}?", message, {"y": "send"}, confirmed)

    def land(self, worker: Worker) -> None:
        self.steering.landings.land(worker, self._reader.whole)
