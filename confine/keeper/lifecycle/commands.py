"""What each thing that a person can ask for does, at each stage."""

from msgspec.structs import replace

from confine.keeper.lifecycle import moves
from confine.keeper.lifecycle.phase import (
    Dispatch,
    ForgetConversation,
    Interrupt,
    Later,
    Move,
    Phase,
    Reject,
    Reply,
    SetCaps,
)
from confine.model.events import Message


def start(phase: Phase, message: Message | None) -> Move:
    name = phase.terms.name
    if phase.stage != "resting":
        return phase, [Reject(f"{name} is already running.", f"Send it a message: crew send {name} TEXT")]
    if phase.terms.foreground and phase.runs:
        return phase, [Reject(f"{name} ran in the foreground.", "Run it again with crew exec.")]
    if message and not phase.terms.converses:
        return _takes_no_messages(phase)
    # Whoever saw the last start fail will say the same again, and means it once.
    if message and not any(waiting.text == message.text and not waiting.heard for waiting in phase.inbox):
        phase = replace(phase, inbox=(*phase.inbox, message))
    return replace(phase, stage="waiting", state="starting", runs=phase.runs + 1, detail=""), [Dispatch()]


def send(phase: Phase, message: Message) -> Move:
    if not phase.terms.converses:
        return _takes_no_messages(phase)
    if any(known.id == message.id for known in phase.inbox):  # the keeper died before it could say so
        return start(phase, None) if phase.stage == "resting" else (phase, [])
    if phase.stage == "resting":
        return start(phase, message)
    if phase.check == "running":
        return _is_checking(phase)
    if phase.ending:
        return phase, [Later()]
    accepted = replace(phase, inbox=(*phase.inbox, message))
    if phase.stage == "running" and phase.state != "starting" and not phase.attached:
        return moves.deliver(phase, [*(waiting for waiting in phase.inbox if waiting.returned), message])
    return accepted, []


def clear(phase: Phase) -> Move:
    if not phase.terms.clears:
        return _takes_no_messages(phase)
    if phase.check == "running":
        return _is_checking(phase)
    if phase.attached:
        return _is_attached(phase)
    if phase.stage in ("launching", "stopping"):
        return phase, [Later()]
    # A new conversation has nothing to go on with. What the agent never had is still owed to it.
    outcome = "interrupted" if phase.outcome in ("cut_off", "errored") else phase.outcome
    owed = tuple(message for message in phase.inbox if not message.heard and not message.returned)
    fresh = replace(phase, outcome=outcome, inbox=owed, halted=False)
    if phase.stage == "running":
        restarting, effects = moves.restart(fresh)
        return restarting, [ForgetConversation(), *effects]
    started, effects = start(fresh, None) if phase.stage == "resting" else (fresh, [])
    return started, [ForgetConversation(), *effects]


def interrupt(phase: Phase) -> Move:
    name = phase.terms.name
    if phase.stage == "resting":
        return phase, [Reject(f"{name} is not running.", f"Run: crew resume {name}")]
    if not phase.terms.converses:
        return phase, [Reject("A command worker has no turn to interrupt.", "Kill it instead.")]
    if phase.check == "running":
        return _is_checking(phase)
    if phase.attached:
        return _is_attached(phase)
    if phase.state in ("queued", "starting"):
        return phase, [Reject(f"{name} is still {phase.state}, and has no turn to interrupt.", "Kill it instead.")]
    if phase.stage != "running":
        return phase, [Later()]
    if phase.background and not phase.asks:  # only its tasks run, so no end of a turn may follow
        return replace(phase, state="idle", outcome="interrupted", activity="", halted=True), [Interrupt()]
    return replace(phase, halted=phase.halted or phase.state != "idle"), [Interrupt()]


def reply(phase: Phase, given: Reply) -> Move:
    name = phase.terms.name
    if phase.stage == "resting":
        return phase, [Reject(f"{name} has ended, and its request with it.", f"Run: crew resume {name}")]
    if phase.stage != "running" or not any(ask.id == given.ask_id for ask in phase.asks):
        return phase, [Reject("That request is no longer waiting.", f"Run: crew show {name}")]
    return phase, [given]


def attach(phase: Phase, *, interrupt: bool) -> Move:
    name = phase.terms.name
    if not phase.terms.attaches:
        return phase, [Reject(f"{name} has no interface of its own.", f"Open a shell in it: crew shell {name}")]
    if phase.attached:
        return _is_attached(phase)
    if phase.check == "running":
        return _is_checking(phase)
    if phase.stage == "resting":
        if phase.state == "killed" and phase.outcome == "cut_off":  # a look at it must not set it going again
            unheard = tuple(message for message in phase.inbox if not message.heard)
            phase = replace(phase, outcome="interrupted", inbox=unheard)
        return start(replace(phase, attached=True), None)
    if phase.setting_up or (phase.stage == "waiting" and phase.state == "queued"):
        return phase, [Reject(f"{name} is still {phase.state}.", f"Wait for it: crew wait {name}")]
    if phase.stage != "running" or phase.state == "starting":
        return phase, [Later()]
    if not interrupt and (phase.state in ("working", "needs_input") or phase.background):
        return phase, [Reject(f"{name} is at work.", f"To stop that and take over: crew attach --interrupt {name}")]
    return moves.restart(replace(phase, attached=True))


def set_caps(phase: Phase, given: SetCaps) -> Move:
    """A launch writes the spec as well, on a thread of its own."""
    return phase, [Later() if phase.stage == "launching" else given]


def _is_attached(phase: Phase) -> Move:
    return phase, [Reject(f"{phase.terms.name} is open in a terminal.", "Do it there, or leave that first.")]


def _takes_no_messages(phase: Phase) -> Move:
    name = phase.terms.name
    fix = "Run it again with crew exec." if phase.terms.foreground else f"To run it again: crew resume {name}"
    return phase, [Reject(f"{name} is a command, and takes no messages.", fix)]


def _is_checking(phase: Phase) -> Move:
    return phase, [Reject(f"{phase.terms.name} is running the hidden check.", "Try again after that.")]
