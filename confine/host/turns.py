"""The calls that list a worker's turns, and go back to one: in the same worker, or in a new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from msgspec import structs

from confine import files
from confine.agents import registry
from confine.agents.base import Copying, Home
from confine.host import client
from confine.host.calls import call
from confine.host.starting import Starting
from confine.host.work import Work
from confine.host.workers import AboutWorkers, Workers
from confine.keeper.lifecycle.phase import Rewound, Start
from confine.keeper.lifecycle.stored import Lifecycle
from confine.launch import checkout, checkpoints
from confine.model import actions
from confine.model.errors import CrewError, suggest
from confine.model.shown import Worker
from confine.model.spec import Spec
from confine.model.text import clip, one_line
from confine.model.turns import Turn, WentBack
from confine.store import side_processes
from confine.store.records import Record

_MOST_RETOLD = 20


class Turns(AboutWorkers):
    def __init__(self, workers: Workers, starting: Starting, work: Work) -> None:
        super().__init__(workers)
        self._work = work
        self._starting = starting

    @call("quick")
    def of(self, name: str) -> list[Turn]:
        """From 0, which is the start."""
        record = self._with_turns(name)
        turns = checkpoints.turns_of(record)
        if turns[-1].end or self.workers.get(name, with_work=False).is_live:
            return turns
        return [*turns[:-1], structs.replace(turns[-1], outcome="cut_off")]

    @call("slow")
    def patch(self, name: str, turn: int) -> str:
        """What that turn changed. Of a long patch, the start."""
        with checkpoints.timeline_of(self._with_turns(name)) as timeline:
            return timeline.patch(turn)

    def rewind(self, name: str, turn: int) -> WentBack:
        """Go back to the end of a turn. A worker that was idle is idle again afterwards."""
        worker = self.workers.checked("rewind", name)
        turns = self.of(name)
        commit = next((one.commit for one in turns if one.number == turn), None)
        if not (commit and worker.branch and worker.repository):
            return self.rewind_there(name, turn)
        from confine.launch import going_back  # git

        workspace, own_checkout, *_ = self._work.open(name)
        with workspace.shadow(own_checkout) as shadow:
            going_back.check_undoes_nothing_of_users(shadow, name, turn, commit)
        went = self.rewind_there(name, turn)
        workspace, own_checkout, *_ = self._work.open(name)  # which fetches the work from another machine
        going_back.note_rewind(workspace, own_checkout, turns, turn)
        return went

    @call("once")
    def rewind_there(self, name: str, turn: int) -> WentBack:
        from confine.launch import going_back  # git

        client.check_not_a_worker(self.places)
        record, worker = self._with_turns(name), self.workers.checked("rewind", name)
        with checkpoints.timeline_of(record) as timeline:  # before anything is ended
            if worker.is_live or turn != len(timeline.turns) - 1:  # or it is one that was cut off, and is ended below
                timeline.find(turn)
        if side_processes.count(record) > bool(side_processes.serving(record)):
            raise CrewError(f"A shell is open in {name}'s folder.", "Leave it, then rewind.")
        if worker.is_live:
            self.workers.end_run(name)
        with client.at_rest(record, partial(self.workers.checked, "resume", name)) as lock:
            life = client.life_of(record)
            with checkpoints.timeline_of(record) as timeline:
                said = checkpoints.said_so_far(life.status)
                begun = partial(
                    life.apply, Rewound("cut_off", "A rewind was cut off.", bool(worker.branch), is_over=False)
                )
                went = going_back.rewind(record, timeline, turn, said, begun)
                goal = timeline.turns[turn]
                forgets = self._take_conversation(record, life, goal, _of_rewind(goal))
                life.status.turns = timeline.turns[-1].number
                life.apply(Rewound(goal.outcome, f"Went back to turn {turn}.", bool(worker.branch)))
                timeline.finish_rewind(life.status.outcome, goal.said if forgets else said)
            news = client.apply(life, lock, Start()) if worker.is_live else None
        client.await_keeper(record, news)
        return structs.replace(went, forgets=forgets, converses=worker.converses)

    def fork(self, name: str, turn: int | None = None, new_name: str = "") -> tuple[Worker, WentBack]:
        """A new worker on the same machine, from the end of a turn, or of the last one that has ended."""
        worker = self.workers.checked("fork", name)
        new_name = new_name.removeprefix(f"{worker.host}:") or self._starting.reserve_name(worker.host)
        went = self.fork_there(name, turn, new_name)
        return self.workers.get(f"{worker.host}:{new_name}" if worker.host else new_name), went

    @call("once")
    def fork_there(self, name: str, turn: int | None, new_name: str, ticket: str | None = None) -> WentBack:
        """An agent then waits for a message, and a command for `resume`. `ticket` comes from another machine."""
        from confine.launch import going_back  # git

        source = self._with_turns(name)
        worker, theirs = self.workers.checked("fork", name), source.spec()
        with checkpoints.timeline_of(source) as timeline:
            if not worker.is_live and timeline.turns[-1].kind == "turn" and not timeline.turns[-1].end:
                timeline.close_cut_off(timeline.store.take(), checkpoints.said_so_far(worker))
            goal = timeline.find(max(one.number for one in timeline.turns if one.end) if turn is None else turn)
            going_back.check_can_fork(timeline, goal)
        with self._new_worker(_spec_of_fork(theirs, new_name, ticket)) as (life, lock):
            record = life.record
            with checkpoints.timeline_of(source) as timeline:
                went = going_back.make_fork(source, timeline, timeline.find(goal.number), record)
                retold = _of_fork(timeline.turns[: goal.number + 1])
            spec, status = record.spec(), life.status
            assert spec.checkout is not None
            forgets = self._take_conversation(source, life, goal, retold)
            if forgets and goal.said:
                moved = f"You now work in a copy of your files, at {spec.folder}. {theirs.folder} is closed to you."
                for path in (record.news_path, record.moved_path):
                    files.save(path, f"[From crew] {moved}")
            status.branch, status.repository = spec.checkout.branch, spec.checkout.repository
            status.folder, status.sources, status.warnings = spec.folder, [name], []
            with checkpoints.timeline_of(record) as timeline:
                timeline.start(checkpoints.said_so_far(status), goal.outcome)
            files.save(record.spec_path, structs.replace(record.spec(), is_half_forked=False))
            life.apply(Rewound(goal.outcome, f"Forked from turn {goal.number} of {name}."))
            news = client.apply(life, lock, Start()) if worker.converses else None
        client.await_keeper(record, news)
        return structs.replace(went, forgets=forgets, converses=worker.converses)

    def _with_turns(self, name: str) -> Record:
        record = self.store.find(name)
        if checkpoints.turns_of(record) and os.path.isdir(record.checkpoints):
            return record
        spec = record.spec()
        if not spec.launched:
            raise CrewError(f"{name} has not run yet, so it has no checkpoints.", suggest("show", name))
        if checkpoints.are_kept(spec):
            reason = f"{name} has no checkpoints: it ran under an earlier version of crew, or none could be taken."
            raise CrewError(reason, "They begin with its next turn.")
        raise actions.no_checkpoints(name)

    @contextmanager
    def _new_worker(self, spec: Spec) -> Iterator[tuple[Lifecycle, int]]:
        """With nothing to say to its agent. If it can't be completed, it is gone again."""
        with self._starting.claim(spec, again=False) as (claimed, lock):
            record = claimed.record
            try:
                files.save(record.inbox_path, ())
                yield Lifecycle(record, claimed.status, spec), lock
            except BaseException:
                with suppress(CrewError, OSError):
                    if not claimed.status.runs:
                        checkout.workspace_of(self.places, record).remove(None)
                        for path in (record.private, record.status_path, record.spec_path):
                            files.remove(path)
                raise

    def _take_conversation(self, source: Record, life: Lifecycle, goal: Turn, otherwise: str) -> bool:
        """Give the worker the source's conversation up to that turn, or else news of it. Returns which."""
        record, status = life.record, life.status
        spec, session_id = record.spec(), None
        if not life.phase.converses:
            return False
        moved = files.load(record.moved_path, str)  # the conversation may go back to before it was told
        if goal.said:
            homes = Home(source.spec().folder, source.private), Home(spec.folder, record.private)
            session_id = registry.agent_class(spec.engine).copy_conversation(Copying(self.places, goal.said, *homes))
            if session_id is None:
                files.save(record.news_path, "\n".join(filter(None, (f"[From crew] {otherwise}", moved))))
                return False
        if moved and goal.said:
            files.save(record.news_path, moved)
        elif source is record:
            files.remove(record.news_path)
        files.save(record.spec_path, structs.replace(spec, session_id=session_id))
        status.earlier_session_ids = [*status.earlier_session_ids, *filter(None, [status.session_id])]
        status.session_id, status.session_cost, status.context_used, status.result = session_id, 0, 0, ""
        status.earlier_tokens = status.tokens - (goal.said.tokens if goal.said else 0)
        return True


def _spec_of_fork(source: Spec, name: str, ticket: str | None) -> Spec:
    """It stays in its crew, whose caps and hidden checks so hold for it too. It tries nothing again unasked."""
    return structs.replace(
        source, name=name, ticket=ticket, folder=source.source_folder, wants_checkout=True, in_place_by_default=False,
        checkout=None, session_id=None, start_from=None, also_from=(), after=(), copy_of=None, retries=0,
        launched=False, is_half_forked=True,
    )  # fmt: skip


def _of_rewind(goal: Turn) -> str:
    moment = f'after you answered "{one_line(goal.prompt, 300)}"' if goal.prompt else f"at crew's turn {goal.number}"
    return (
        f"The user has put the files and commits back to how they were {moment}. What this conversation says you did "
        "after that may no longer be there, so look before you rely on it."
    )


def _of_fork(turns: list[Turn]) -> str:
    lines = [f"- {clip(turn.title, 1000)}" for turn in turns[1:][-_MOST_RETOLD:]]
    start = "You take over from another agent, whose conversation you don't have. Its work is in your folder."
    return "\n".join([start, "It had been asked, in this order:", *lines]) if lines else start
