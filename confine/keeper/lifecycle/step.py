"""Every change of a worker's state, as one pure function. docs/architecture.md draws it."""

from typing import assert_never

from msgspec.structs import replace

from confine.agents.protocol import Background, Heard, Returned
from confine.keeper.lifecycle import commands, moves, turns
from confine.keeper.lifecycle.phase import (
    Admitted,
    Attach,
    Broke,
    Clear,
    Command,
    Confined,
    Discard,
    Exited,
    FromAgent,
    FromCrew,
    Input,
    Interrupt,
    Judged,
    KeeperBegan,
    KeeperDied,
    Kill,
    Move,
    Phase,
    Queued,
    Ready,
    Release,
    Reply,
    Send,
    SetCaps,
    Start,
    Stop,
    TurnOver,
    Wake,
)
from confine.model import events
from confine.model.events import Ended

_LOST = "Its keeper ended without a word. Resume it to go on."


def step(phase: Phase, given: Input) -> Move:
    """The next phase, and what to do once that is stored. News that no longer applies changes nothing."""
    if isinstance(given, Command):
        return _command(phase, given)
    if isinstance(given, FromAgent):
        return _from_agent(phase, given)
    return _from_crew(phase, given)


def _command(phase: Phase, given: Command) -> Move:
    match given:
        case Start(message):
            return commands.start(phase, message)
        case Send(message):
            return commands.send(phase, message)
        case Clear():
            return commands.clear(phase)
        case Interrupt():
            return commands.interrupt(phase)
        case Reply():
            return commands.reply(phase, given)
        case Kill(detail):
            return moves.stop(phase, Ended("killed", detail))
        case Attach(interrupt):
            return commands.attach(phase, interrupt=interrupt)
        case SetCaps():
            return commands.set_caps(phase, given)
    assert_never(given)


def _from_agent(phase: Phase, given: FromAgent) -> Move:
    if phase.stage != "running" or phase.check == "running" or phase.setting_up:
        return phase, []
    if phase.attached:
        if isinstance(given, TurnOver):
            return turns.over_in_terminal(phase, given)
        return moves.begin_turn(phase) if isinstance(given, events.TurnStarted) else phase, []
    if phase.state == "starting":
        return turns.ready(phase, given) if isinstance(given, Ready) else (phase, [])
    match given:
        case Heard(ids):
            return turns.heard(phase, ids), []
        case Returned(message_id):
            return turns.returned(phase, message_id), []
        case Background(tasks):
            return replace(phase, background=tasks), []
        case events.TurnStarted():
            return moves.begin_turn(phase), []
        case events.Asked(ask):
            return turns.asked(phase, ask), []
        case events.Answered():
            return turns.answered(phase, given.id), []
        case TurnOver():
            return turns.over(phase, given)
    return phase, []


def _from_crew(phase: Phase, given: FromCrew) -> Move:
    match phase.stage, given:
        case "resting", _:
            pass
        case "waiting", Queued(reason):
            return replace(phase, state="queued", activity=reason), []
        case "waiting", Admitted():
            return replace(phase, state="starting", activity=""), []
        case "waiting", KeeperBegan():
            return moves.launch(phase)
        case "launching", Confined():
            return _confined(phase, given)
        case "running", Wake(spare_id) if phase.retry_at is not None:
            return turns.wake(phase, spare_id)
        case _, Stop(ending):
            return moves.stop(phase, ending)
        case "running" | "stopping", Exited(code, last_words):
            return _exited(phase, code, last_words)
        case "running" | "stopping", Judged(failure) if phase.ending:
            return moves.judged(phase, failure)
        case _, Broke(ending):
            return moves.finish(phase, phase.ending if phase.ending and phase.ending.state != "done" else ending)
        case _, KeeperDied():
            return moves.at_rest(phase, Ended("lost", _LOST)), []
    return phase, []


def _confined(phase: Phase, given: Confined) -> Move:
    """The last moment at which a kill keeps anything from running."""
    if phase.ending and phase.ending.state != "done":
        ended, effects = moves.finish(phase, phase.ending)
        return ended, [Discard(), *effects]
    running = replace(phase, stage="running", attached=given.attached)
    if given.briefing and not any(given.briefing.text in message.text for message in phase.inbox):
        running = replace(running, inbox=(given.briefing, *phase.inbox))
    if given.attached:
        running = replace(running, state="idle", activity=turns.IN_TERMINAL)
    elif given.setup:
        running = replace(running, setting_up=True, activity="running the set-up line")
    elif phase.check != "running" and not phase.terms.converses:
        running = moves.begin_turn(running)
    return running, [Release()]


def _exited(phase: Phase, code: int, last_words: str) -> Move:
    if phase.stage == "stopping":
        return moves.conclude(phase, phase.ending) if phase.ending else moves.launch(phase)
    if phase.attached:  # however it ended, the worker is crew's again
        return moves.launch(replace(phase, attached=False))
    if phase.setting_up:
        failure = f"The set-up line exited with code {code}" + (f": {last_words}" if last_words else ".")
        return moves.finish(phase, Ended("failed", failure, code)) if code else moves.launch(phase)
    if not phase.terms.converses:
        phase = replace(phase, outcome="errored" if code else "succeeded")
    if code == 0 and phase.outcome == "succeeded" and not phase.inbox and not phase.background:
        return moves.conclude(phase, Ended("done", exit_code=0))
    words = last_words or phase.detail
    return moves.finish(phase, Ended("failed", f"Exited with code {code}" + (f": {words}" if words else "."), code))
