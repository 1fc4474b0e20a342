"""What a person can do to a worker from the dashboard: the dialog for it, the call, and the line that results.

The dialogs are imported when they open, since Textual's text editor would slow the first frame.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from textual.app import App

from confine.host import images
from confine.model.advice import Allowance
from confine.model.errors import CrewError
from confine.model.events import Answer, Flag
from confine.model.images import Image
from confine.model.shown import Worker
from tui.asking import ask_then, begin
from tui.board import Board
from tui.drafts import TASK, Drafts
from tui.look import outcomes, typed, words
from tui.messages import READ_PATIENCE, GoTo, HandOver, HoldKeys
from tui.screens.landing import Landings
from tui.screens.requests import Requests, started

if TYPE_CHECKING:
    from tui.screens.new_worker import Order

_START_PATIENCE = 5


class Steering(Requests):
    def __init__(self, app: App[None], board: Board, drafts: Drafts, folder: str) -> None:
        """`folder` is where new workers start by default."""
        super().__init__(app, board, drafts)
        self.landings = Landings(self)
        self.folder = folder

    def new(self) -> None:
        from tui.screens.new_worker import NewWorker

        self.app.push_screen(NewWorker(self), lambda order: self._start(order) if order else None)

    def _start(self, order: "Order") -> None:
        spec, copies = order.spec, order.copies
        earlier = {worker.created for worker in self.board.everyone}

        def start() -> str:
            try:
                starting, given = self.host.starting, self._images_in(spec.task)
                workers = starting.start_copies(spec, copies, given) if copies > 1 else [starting.start(spec, given)]
            except (CrewError, OSError):
                if self.drafts.get(TASK):  # the next task is being written
                    self.drafts.set_aside(spec.task)
                else:
                    for key, text in order.drafts.items():
                        self.drafts.keep(key, text)
                self.drafts.save()  # the dashboard may have been left meanwhile
                raise
            self.board.refresh(*(worker.name for worker in workers))
            lines = [started(worker, "Started") for worker in workers]
            several = f"Started {copies} copies of {spec.name or 'it'}. Press = to compare them."
            return " ".join([lines[0] if copies == 1 else several, *self.host.workers.spec(workers[0].name).warnings])

        async def go_to_its_row() -> None:
            """The row is there long before the checkout is made and set up."""
            while True:
                is_over, task = starting.done(), spec.task[:100]
                new = [each for each in self.board.everyone if each.created not in earlier and each.task[:100] == task]
                if new:
                    self.app.post_message(GoTo(min(new, key=lambda worker: worker.created).name))
                if new or is_over:
                    return
                await asyncio.sleep(0.02)

        self.remember(*order.preference)
        starting = self.submit(start)
        going = begin(self.app, go_to_its_row)
        self.app.post_message(HoldKeys(lambda: going.is_finished, _START_PATIENCE))  # the next key is for that row

    def set_up(self, worker: Worker | None) -> None:
        """The file that has kept this worker from starting, or else its project."""
        from tui.screens import setting_up

        worker = worker if worker and not worker.host else None
        if worker and worker.state == "refused" and (path := words.file_to_accept(worker.refusals[-1].fix)):
            self.accept(path, partial(self.resume, worker))
        else:
            setting_up.set_up(self, (worker and worker.repository) or self.folder)

    def accept(self, path: str, then: Callable[[], object] | None = None) -> None:
        from tui.screens import setting_up

        setting_up.offer_to_accept(self, path, then)

    def resume(self, worker: Worker) -> None:
        verb = "Resumed" if worker.session_id else "Started"
        self.perform(worker.name, "resume", lambda: started(self.host.workers.resume(worker.name), verb))

    def send(self, name: str, text: str) -> None:
        def deliver() -> str:
            try:
                after = self.host.workers.send_with(name, text, self._images_in(text))
            except (CrewError, OSError):
                self.drafts.give_back(name, text)
                raise
            outcomes.check_started(after)
            return outcomes.delay(after) or ""

        self.in_order(name, deliver)

    def _images_in(self, text: str) -> list[Image]:
        return images.load(self.host.places, self.drafts.images_in(text))

    def send_back(self, worker: Worker) -> None:
        name = worker.name
        what = "conflict" if worker.work == "conflicts" else "failed check" if worker.check == "failed" else "refusal"
        self.perform(name, "send back", lambda: started(self.host.work.send_back(name), f"Sent the {what} back to"))

    def interrupt(self, worker: Worker) -> None:
        def interrupt() -> str:
            self.host.workers.interrupt(worker.name)
            return f"Interrupted {worker.name}."

        self.perform(worker.name, "interrupt", interrupt)

    def answer(self, worker: Worker) -> None:
        from tui.screens.answer import Approval, Plan, Questions

        ask = worker.asks[0]

        def deliver(answer: Answer) -> str:
            try:
                self.host.workers.answer(worker.name, ask.id, answer)
            except (CrewError, OSError):
                self.drafts.give_back(worker.name, "\n".join(answer.texts))
                raise
            return f"{'Answered' if answer.allow or answer.texts else 'Denied'} {worker.name}."

        def decided(answer: Answer | None) -> None:
            if answer:
                self.perform(worker.name, f"answer {ask.id}", lambda: deliver(answer))

        dialog = Questions if ask.questions else Plan if ask.plan else Approval
        self.app.push_screen(dialog(worker.name, ask), decided)

    def kill(self, worker: Worker) -> None:
        name = worker.name
        text = "All its processes end. Nothing is deleted, and it can be resumed."
        self.confirm(name, f"Kill {name}?", text, lambda: f"{name}: {self.host.workers.kill(name).state}.")

    def remove(self, worker: Worker) -> None:
        name = worker.name

        def remove(key: str) -> str:
            if worker.is_live:
                self.host.workers.kill(name)
            warnings = self.host.workers.remove(name, force=key == "Y")
            return " ".join((f"Removed {name}.", *warnings))

        text = f"It is still {worker.state.replace('_', ' ')}, and is stopped first. " * worker.is_live
        text += "Its output, flags and files go to the archive, where Z finds them."
        options = {"y": "yes"}
        if worker.branch and worker.work != "landed":
            options = {"y": "remove it, unless it has work that is not merged", "Y": "remove it, with that work"}
        self.choose(f"Remove {name}?", text, options, lambda key: self.perform(name, "remove", partial(remove, key)))

    def cap(self, worker: Worker) -> None:
        from tui.screens.dialogs import Fields

        name, caps = worker.name, worker.caps

        def set_caps(cost: str, seconds: str) -> str:
            after = self.host.workers.set_caps(name, typed.caps(cost, seconds))
            return f"Set {name}'s caps." + " Press s to resume it." * (after.state == "killed")

        def check(cost: str, seconds: str) -> None:
            wanted = typed.caps(cost, seconds)
            if wanted.over(caps) != wanted:
                raise CrewError("A cap can be changed, but not taken away.", "Write a high one.")
            if not cost and not seconds:
                raise CrewError("No cap is given.", "Write one, as in 2.50 or 30m, or press Esc.")

        def given(values: list[str] | None) -> None:
            if values:
                self.perform(name, f"cap {values}", partial(set_caps, *values))

        text = f"It has used {words.spent(worker)} and {words.duration(worker.seconds)}. Write caps as 2.50 and 30m."
        cost, seconds = typed.written_caps(caps)
        self.app.push_screen(Fields(f"Caps of {name}", text, {"Dollars": cost, "Time": seconds}, check), given)

    def allow(self, flag: Flag) -> None:
        name = flag.worker

        def offer(allowance: Allowance) -> None:
            def allow(key: str) -> str:
                worker = self.host.flags.allow(name, allowance, for_project=key == "Y")
                self.host.flags.mark_reviewed(name, [flag.id])
                return f"{name} may now {allowance}." if allowance.is_live else started(worker, "Resumed")

            project = self.board.machine.abbreviate(allowance.project)
            options = {"y": f"for {name} alone", "Y": f"for {name}, and for new workers in {project} from now on"}
            listener = f"That is {flag.about}." if flag.operation == "connect" and flag.severity == "high" else ""
            then = "That works at once." if allowance.is_live else "It is stopped and resumed."
            text = "\n\n".join(filter(None, [f"It may then {allowance}", listener, allowance.warning, then]))
            self.choose(
                f"Allow this for {name}?", text, options, lambda key: self.perform(name, text, partial(allow, key))
            )

        is_over = ask_then(self.app, partial(self.host.flags.propose_allowance, name, flag.id), offer)
        self.app.post_message(HoldKeys(is_over, _START_PATIENCE))

    # Going into a worker

    def attach(self, worker: Worker) -> None:
        name = worker.name

        def go(*, interrupt: bool) -> None:
            self._hand_over(partial(self.host.terminal.attach_argv, name, interrupt=interrupt))

        if worker.has_work_in_hand:
            text = "It is at work. Its turn and its background tasks are stopped, and its own interface opens."
            self.choose(f"Interrupt {name}?", text, {"y": "yes"}, lambda _: go(interrupt=True))
        else:
            go(interrupt=False)

    def shell(self, worker: Worker) -> None:
        greeting = f"A shell in {worker.name}'s folder, confined by its profile. Leave it to go back to crew."
        self._hand_over(partial(self.host.terminal.shell_argv, worker.name), is_shell=True, greeting=greeting)

    def edit(self, worker: Worker, path: str = "", line: int = 0) -> None:
        self._hand_over(partial(self.host.terminal.editor_argv, worker.name, path, line))

    def _hand_over(self, argv_for: Callable[[], list[str]], *, is_shell: bool = False, greeting: str = "") -> None:
        is_over = ask_then(self.app, argv_for, lambda argv: self.app.post_message(HandOver(argv, is_shell, greeting)))
        self.app.post_message(HoldKeys(is_over, READ_PATIENCE))

    def browse(self, worker: Worker) -> None:
        urls = {str(number): url for number, url in enumerate(worker.urls[:9], 1)}

        def visit(url: str) -> str:
            if self.host.terminal.browse(url):
                return f"Opened {url}."
            self.app.call_from_thread(self.app.copy_to_clipboard, url)
            return f"Copied {url}. To have crew open it, set $BROWSER."

        def chosen(key: str) -> None:
            self.perform(worker.name, "browse", partial(visit, urls[key]))

        if len(urls) == 1:
            chosen("1")
        else:
            options = dict(zip(urls, words.servers(worker), strict=False))
            self.choose(f"Open which of {worker.name}'s servers?", "", options, chosen)

    def run(self, worker: Worker) -> None:
        name = worker.name

        def toggle() -> str:
            if worker.serving:
                self.host.dev_servers.stop(name)
                return f"Stopped {name}'s dev server."
            self.host.dev_servers.start(name)
            return f"Started {name}'s dev server. Its output is under Details, and S stops it."

        self.perform(name, "run", toggle)
