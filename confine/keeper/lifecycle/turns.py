"""What the agent's own news does to a running worker."""

from msgspec.structs import replace

from confine.keeper.lifecycle import moves
from confine.keeper.lifecycle.phase import Move, Phase, Ready, TurnOver
from confine.model.events import Ask, Ended, Message

GO_ON = "Your last turn did not finish. Check what is already done, and carry on with the task."
_MOST_ASKS = 64


def ready(phase: Phase, greeting: Ready) -> Move:
    """Say, as one message, all that the conversation lacks. If it lacks nothing, unfinished work is taken up again."""
    owed = [message for message in phase.inbox if message.id not in greeting.remembered]
    if owed:
        message = Message(owed[-1].id, "\n\n".join(message.text for message in owed))
    elif phase.inbox or phase.outcome in ("cut_off", "errored"):
        message = Message(greeting.spare_id, GO_ON)
    elif phase.outcome == "succeeded" and phase.terms.ends_when_idle:
        return moves.stop(phase, Ended("done"))
    else:
        return replace(phase, state="idle"), []
    return moves.deliver(replace(phase, inbox=(message,)), message)


def heard(phase: Phase, ids: frozenset[str]) -> Phase:
    inbox = tuple(replace(message, heard=True) if message.id in ids else message for message in phase.inbox)
    return replace(phase, inbox=inbox)


def asked(phase: Phase, ask: Ask) -> Phase:
    return replace(phase, state="needs_input", asks=(*phase.asks, ask)[-_MOST_ASKS:])


def answered(phase: Phase, ask_id: str) -> Phase:
    asks = tuple(ask for ask in phase.asks if ask.id != ask_id)
    state = "working" if phase.state == "needs_input" and not asks else phase.state
    return replace(phase, state=state, asks=asks)


def over(phase: Phase, end: TurnOver) -> Move:
    turn, terms = end.turn, phase.terms
    unheard = tuple(message for message in phase.inbox if not message.heard)
    phase = replace(phase, asks=(), activity="", detail=turn.error, inbox=phase.inbox if turn.error else unheard)
    goes_on = bool(unheard) and not turn.fatal  # a message came too late for this turn, and starts the next
    awaits_tasks = bool(phase.background) and terms.ends_when_idle and not turn.error and not turn.interrupted

    if goes_on:
        phase = moves.begin_turn(phase)
    elif awaits_tasks:
        phase = replace(phase, state="working", outcome="cut_off")
    else:
        phase = replace(phase, outcome="errored" if turn.error else "interrupted" if turn.interrupted else "succeeded")

    if end.used_up:
        return moves.stop(phase, Ended("killed", end.used_up))
    if goes_on or awaits_tasks:
        return phase, []
    if turn.fatal or (turn.error and terms.ends_when_idle):
        return moves.stop(phase, Ended("failed", turn.error))
    if phase.outcome == "succeeded" and terms.ends_when_idle:
        return moves.stop(replace(phase, state="working"), Ended("done"))
    return replace(phase, state="idle"), []
