"""Every change of a worker's state, as one pure function. docs/architecture.md draws it."""

from typing import assert_never

from msgspec.structs import replace

from confine.agents.protocol import Background, Heard, Returned
from confine.keeper.lifecycle import commands, moves, turns
from confine.keeper.lifecycle.phase import (
    Admitted,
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
    Start,
    Stop,
    TurnOver,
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
    assert_never(given)


def _from_agent(phase: Phase, given: FromAgent) -> Move:
    if phase.stage != "running" or phase.check == "running" or phase.setting_up:
        return phase, []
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
        case "launching", Confined(setup):
            return _confined(phase, setup)
        case _, Stop(ending):
            return moves.stop(phase, ending)
        case "running" | "stopping", Exited(code, last_words):
            return _exited(phase, code, last_words)
        case "running" | "stopping", events.Checked(passed) if phase.ending:
            judged = phase.stage == "running"  # a check that was stopped has no verdict
            return moves.finish(
                replace(phase, check="passed" if passed else "failed") if judged else phase, phase.ending
            )
        case _, Broke(ending):
            return moves.finish(phase, phase.ending if phase.ending and phase.ending.state != "done" else ending)
        case _, KeeperDied():
            return moves.at_rest(phase, Ended("lost", _LOST)), []
    return phase, []


def _confined(phase: Phase, setup: bool) -> Move:
    """The last moment at which a kill keeps anything from running."""
    if phase.ending and phase.ending.state != "done":
        ended, effects = moves.finish(phase, phase.ending)
        return ended, [Discard(), *effects]
    running = replace(phase, stage="running")
    if setup:
        running = replace(running, setting_up=True, activity="running the set-up line")
    elif phase.check != "running" and not phase.terms.converses:
        running = moves.begin_turn(running)
    return running, [Release()]


def _exited(phase: Phase, code: int, last_words: str) -> Move:
    if phase.stage == "stopping":
        return moves.conclude(phase, phase.ending) if phase.ending else moves.launch(phase)
    if phase.setting_up:
        failure = f"The set-up line exited with code {code}" + (f": {last_words}" if last_words else ".")
        return moves.finish(phase, Ended("failed", failure, code)) if code else moves.launch(phase)
    if not phase.terms.converses:
        phase = replace(phase, outcome="errored" if code else "succeeded")
    if code == 0 and phase.outcome == "succeeded" and not phase.inbox and not phase.background:
        return moves.conclude(phase, Ended("done", exit_code=0))
    words = last_words or phase.detail
    return moves.finish(phase, Ended("failed", f"Exited with code {code}" + (f": {words}" if words else "."), code))
