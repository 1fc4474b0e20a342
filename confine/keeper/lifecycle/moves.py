"""The moves that several inputs lead to."""

from collections.abc import Sequence

from msgspec.structs import replace

from confine.keeper.lifecycle.phase import Deliver, Finish, Launch, Move, Phase, StopProcess
from confine.model.events import Ended, Message


def launch(phase: Phase) -> Move:
    fresh = replace(phase, activity="", asks=(), background=(), setting_up=False, retry_at=None)
    return replace(fresh, stage="launching", state="starting"), [Launch()]


def restart(phase: Phase) -> Move:
    """End the process that runs. Another is launched once it has gone."""
    stopping = replace(phase, stage="stopping", state="starting", activity="", asks=(), background=(), retry_at=None)
    return stopping, [StopProcess()]


def begin_turn(phase: Phase) -> Phase:
    """The outcome is `cut_off` from the start, since whatever cuts it off may get no chance to say so."""
    check = "pending" if phase.terms.has_check else None
    begun = replace(phase, outcome="cut_off", detail="", background=(), check=check, retry_at=None)
    if phase.asks or not phase.terms.converses:
        return replace(begun, state="needs_input" if phase.asks else "working", activity="")
    return replace(begun, state="working", activity="thinking")


def deliver(phase: Phase, messages: Sequence[Message]) -> Move:
    """Say these as one message, which takes their place in the inbox."""
    joined = Message(messages[-1].id, "\n\n".join(message.text for message in messages))
    others = tuple(message for message in phase.inbox if message not in messages)
    phase = replace(phase, inbox=(*others, joined), earlier_outcome=phase.outcome, halted=False)
    return begin_turn(phase), [Deliver(joined)]


def stop(phase: Phase, ending: Ended) -> Move:
    """The first reason to end stands, except that any other outranks `done`, which would let more begin."""
    if phase.state == "lost" and ending.state == "killed":  # so that `crew up` leaves it be
        return finish(phase, ending)
    if phase.stage == "resting" or (phase.ending and phase.ending.state != "done"):
        return phase, []
    if phase.stage == "waiting":
        return finish(phase, ending)
    if phase.stage == "running":
        return replace(phase, stage="stopping", ending=ending, retry_at=None), [StopProcess()]
    return replace(phase, ending=ending), []


def conclude(phase: Phase, ending: Ended) -> Move:
    """The worker's own process is gone. Finished work goes to its check."""
    if ending.state != "done" or not phase.terms.has_check:
        return finish(phase, ending)
    checking = replace(phase, stage="launching", state="working", check="running", ending=ending, asks=())
    return replace(checking, activity="running the hidden check"), [Launch(check=True)]


def judged(phase: Phase, failure: Message | None) -> Move:
    assert phase.ending is not None
    if phase.stage != "running":  # a check that was stopped has no verdict
        return finish(phase, phase.ending)
    if failure is None or phase.retried >= phase.terms.retries:
        return finish(replace(phase, check="failed" if failure else "passed"), phase.ending)
    inbox = (*phase.inbox, failure) if phase.terms.converses else ()
    return launch(replace(phase, inbox=inbox, check="pending", retried=phase.retried + 1, ending=None))


def finish(phase: Phase, ending: Ended) -> Move:
    return at_rest(phase, ending), [Finish(ending)]


def at_rest(phase: Phase, ending: Ended) -> Phase:
    return replace(
        phase,
        stage="resting",
        state=ending.state,
        detail=ending.detail,
        activity="",
        asks=(),
        background=(),
        halted=False,
        check="pending" if phase.check == "running" else phase.check,
        setting_up=False,
        ending=None,
        attached=False,
        pauses=0,
        retry_at=None,
    )
