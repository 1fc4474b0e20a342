"""What the agent's own news does to a running worker."""

import time

from msgspec.structs import replace

from confine.keeper.lifecycle import moves
from confine.keeper.lifecycle.phase import Move, Phase, Ready, TurnOver
from confine.model.events import Ask, Ended, Message, TurnEnded
from confine.model.status import Outcome

IN_TERMINAL = "open in a terminal"
GO_ON = "Your last turn did not finish. Check what is already done, and carry on with the task."
_MOST_ASKS = 64
_PAUSES = (5, 30, 120, 300, 900)
"""Seconds, the last for each further one. The agent has already tried again by itself for some minutes."""
_MOST_PAUSES = 50
_LONGEST_PAUSE = 6 * 3600


def ready(phase: Phase, greeting: Ready) -> Move:
    """Say, as one message, all that the conversation lacks. If it lacks nothing, unfinished work is taken up again."""
    owed = [message for message in phase.inbox if message.id not in greeting.remembered]
    if owed or phase.inbox or phase.outcome in ("cut_off", "errored"):
        return moves.deliver(replace(phase, inbox=()), owed or [Message(greeting.spare_id, GO_ON)])
    if phase.outcome == "succeeded" and phase.terms.ends_when_idle:
        return moves.stop(phase, Ended("done"))
    return replace(phase, state="idle"), []


def heard(phase: Phase, ids: frozenset[str]) -> Phase:
    inbox = tuple(replace(message, heard=True) if message.id in ids else message for message in phase.inbox)
    return replace(phase, inbox=inbox)


def asked(phase: Phase, ask: Ask) -> Phase:
    return replace(phase, state="needs_input", asks=(*phase.asks, ask)[-_MOST_ASKS:])


def answered(phase: Phase, ask_id: str) -> Phase:
    asks = tuple(ask for ask in phase.asks if ask.id != ask_id)
    state = "working" if phase.state == "needs_input" and not asks else phase.state
    return replace(phase, state=state, asks=asks)


def returned(phase: Phase, message_id: str) -> Phase:
    inbox = tuple(replace(message, returned=True) if message.id == message_id else message for message in phase.inbox)
    return replace(phase, inbox=inbox)


def over(phase: Phase, end: TurnOver) -> Move:
    turn, ends_when_idle = end.turn, phase.terms.ends_when_idle
    inbox = tuple(message for message in phase.inbox if not _is_settled(message, turn))
    phase = replace(phase, asks=(), activity="", detail=turn.error, inbox=inbox, outcome=_outcome(phase, turn))
    came_late = not turn.fatal and any(not message.heard and not message.returned for message in inbox)
    owed = [message for message in inbox if message.returned] if phase.outcome == "succeeded" else []
    if came_late or owed:
        phase = moves.begin_turn(replace(phase, halted=False))

    if end.used_up:
        return moves.stop(phase, Ended("killed", end.used_up))
    if turn.out_of_budget:  # a cap has been raised since the launch
        return moves.restart(replace(phase, outcome="cut_off", detail=""))
    if came_late:  # the agent has it, and starts the next turn by itself
        return phase, []
    if owed:
        return moves.deliver(phase, owed)
    if turn.throttled and phase.terms.waits_out_limits and phase.pauses < _MOST_PAUSES:
        return _pause(phase, end), []
    phase = replace(phase, pauses=0)
    if turn.fatal or (turn.error and ends_when_idle):
        return moves.stop(phase, Ended("failed", turn.error))
    if ends_when_idle and phase.outcome == "succeeded":
        return moves.stop(replace(phase, state="working"), Ended("done"))
    awaits_tasks = ends_when_idle and phase.outcome == "cut_off" and phase.background
    return replace(phase, state="working" if awaits_tasks else "idle"), []


def _pause(phase: Phase, end: TurnOver) -> Phase:
    wait = max(_PAUSES[min(phase.pauses, len(_PAUSES) - 1)], (end.turn.lifts_at or 0) - end.now)
    retry_at = end.now + min(wait, _LONGEST_PAUSE)
    words = f"the service is limited or overloaded; tries again at {time.strftime('%T', time.localtime(retry_at))}"
    return replace(phase, state="queued", activity=words, detail="", pauses=phase.pauses + 1, retry_at=retry_at)


def wake(phase: Phase, spare_id: str) -> Move:
    dropped = [message for message in phase.inbox if message.returned]
    return moves.deliver(phase, dropped or [Message(spare_id, GO_ON)])


def over_in_terminal(phase: Phase, end: TurnOver) -> Move:
    """A turn of the person's own. Whatever was cut off before it, they have now dealt with."""
    unheard = tuple(message for message in phase.inbox if not message.heard)
    phase = replace(phase, halted=False)
    phase = replace(phase, state="idle", activity=IN_TERMINAL, inbox=unheard, outcome=_outcome(phase, end.turn))
    return moves.stop(phase, Ended("killed", end.used_up)) if end.used_up else (phase, [])


def _is_settled(message: Message, turn: TurnEnded) -> bool:
    """One whose turn failed is kept, in case the agent's saved conversation turns out to lack it."""
    return message.heard and not turn.error and (not turn.local or message.text.startswith("/"))


def _outcome(phase: Phase, turn: TurnEnded) -> Outcome:
    if turn.error:
        return "errored"
    if turn.interrupted or phase.halted:
        return "interrupted"
    if phase.background:
        return "cut_off"  # until the turn that follows their end
    if turn.local and phase.earlier_outcome:
        return phase.earlier_outcome
    return "succeeded"
