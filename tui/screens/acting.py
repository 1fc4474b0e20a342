"""A view in which one worker is selected, and keys act on it."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, cast

from textual import events

from confine.host.host import Host
from confine.model import actions
from confine.model.actions import Action
from confine.model.events import Prompt
from confine.model.shown import Worker
from tui.asking import ask_then
from tui.look import needs
from tui.messages import FlashKind, OpenReview
from tui.screens.base import Desk, View
from tui.widgets.pager import Pager

if TYPE_CHECKING:
    from tui.widgets.editor import ReplyBox

_ACTIONS: dict[str, Action] = {
    "m": "send", "i": "interrupt", "s": "resume", "x": "kill", "$": "cap", "D": "remove", "R": "review",
    "B": "send_back", "V": "check", "=": "compare", "H": "turns", "M": "land", "U": "update", "b": "branch",
    "P": "pull_request", "E": "feedback", "A": "attach", "!": "shell", "o": "edit", "S": "run", "O": "browse",
}  # fmt: skip
STEERING = {key: f"steer('{action}')" for key, action in _ACTIONS.items()} | {"W": "skip_hooks", "comma": "set_up"}
_ONE_KEY_FOR: dict[Action, tuple[Action, ...]] = {"remove": ("kill", "remove"), "run": ("run", "stop_run")}
"""A worker that runs is stopped before it is removed, and the run line's key toggles it."""
_HISTORY_BYTES = 2**20


class Acting(View):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._reply: ReplyBox | None = None

    def on_key(self, event: events.Key) -> None:
        self.attention.showing(self.selected)

    def on_click(self, event: events.Click) -> None:
        self.attention.showing(self.selected)

    @property
    def selected_name(self) -> str | None:
        raise NotImplementedError

    @property
    def selected(self) -> Worker | None:
        """The latest, which the screen may be a moment behind."""
        return self.board.workers.get(self.selected_name or "")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "steer":
            return self.selected is not None and _applies(cast(Action, parameters[0]), self.selected)
        if action == "skip_hooks":
            return self.steering.landings.can_skip_hooks
        return super().check_action(action, parameters)

    def why_not(self, action: str, parameters: tuple[object, ...]) -> str:
        if action == "skip_hooks":
            return "No git hook has just refused anything."
        if action == "steer" and self.selected:
            return needs.why_not(cast(Action, parameters[0]), self.selected)
        return super().why_not(action, parameters) if action in ("answer", "next") else "No worker is selected."

    def action_skip_hooks(self) -> None:
        self.steering.landings.skip_hooks()

    def action_set_up(self) -> None:
        self.steering.set_up(self.selected)

    def action_steer(self, action: Action) -> None:
        steering, landings = self.steering, self.steering.landings
        handlers: dict[Action, Callable[[Worker], object]] = {
            "resume": steering.resume,
            "send": partial(self.call_next, self._open_reply),
            "send_back": steering.send_back,
            "interrupt": steering.interrupt,
            "kill": steering.kill,
            "remove": steering.remove,
            "cap": steering.cap,
            "attach": steering.attach,
            "shell": steering.shell,
            "edit": steering.edit,
            "browse": steering.browse,
            "run": steering.run,
            "land": self.land,
            "check": landings.check,
            "update": landings.update,
            "branch": landings.branch,
            "pull_request": landings.pull_request,
            "feedback": landings.send_feedback,
            "review": lambda worker: self.app.post_message(OpenReview(worker.name)),
            "compare": lambda _: self.app.call_later(self.app.run_action, "open('copies')"),
            "turns": lambda _: self.app.call_later(self.app.run_action, "open('timeline')"),
        }
        worker = self.selected
        if worker and _applies(action, worker):
            handlers[action](worker)

    def land(self, worker: Worker) -> None:
        self.steering.landings.land(worker)

    # The reply box

    @property
    def reading(self) -> Pager | None:
        """What the page keys scroll while the person writes."""
        return None

    async def _open_reply(self, worker: Worker) -> None:
        from tui.widgets.editor import ReplyBox

        if self._reply is None or self._reply.worker_name != worker.name:
            await self.action_close_reply()
            host, box = self.host, ReplyBox(worker.name)
            self._reply = box
            await self.mount(box, before=self._lines.get("flash") or self._keys)
            box.take_back()
            box.offer_files(lambda: host.projects.file_names(worker.folder, worker.host))
            folder = worker.folder if worker.host else worker.repository or worker.folder
            ask_then(box, lambda: host.machine.slash_commands(folder, worker.engine, worker.host), box.offer_commands)
            ask_then(box, partial(_prompts, host, worker.name), box.earlier.extend)
        self.set_focus(self._reply)

    def on_editor_submitted(self) -> None:
        self.action_send_reply()

    def action_send_reply(self) -> None:
        if self._reply and (text := self._reply.sent()):
            self.steering.send(self._reply.worker_name, text)

    async def action_close_reply(self) -> None:
        box, self._reply = self._reply, None
        if box:
            if box.has_focus:
                self.set_focus(self.query(self.AUTO_FOCUS).first() if self.AUTO_FOCUS else None)
            await box.remove()
            self.update()

    def action_page_output(self, pages: int) -> None:
        if self.reading:
            self.reading.action_pages(pages)

    def update_keys(self) -> None:
        super().update_keys()
        box = self._reply
        if box and box.is_mounted and self.focused not in (None, box) and box.worker_name != self.selected_name:
            self._reply = None
            box.remove()

    def flash(self, text: str, kind: FlashKind = "plain", command: str | None = None) -> None:
        super().flash(text, kind, command)
        if self._reply:
            self._reply.take_back()


def _prompts(host: Host, name: str) -> list[str]:
    page = host.journals.read_backward(name, host.journals.size(name), _HISTORY_BYTES)
    sent = [event.text for _, event in page.entries if isinstance(event, Prompt)]
    return [text.partition("\n\n")[2] if text.startswith("[From crew]") else text for text in sent]


def _applies(action: Action, worker: Worker) -> bool:
    return any(actions.applies(each, worker) for each in _ONE_KEY_FOR.get(action, (action,)))
