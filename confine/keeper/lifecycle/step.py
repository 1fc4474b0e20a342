"""Every change of a worker's state, as one pure function. docs/architecture.md draws it."""

import time
from collections.abc import Sequence
from typing import assert_never

from msgspec.structs import replace

from confine.agents.protocol import Background, Heard, Returned
from confine.keeper.lifecycle.phase import (
    Admitted,
    Attach,
    Broke,
    CheckAgain,
    Clear,
    Command,
    Confined,
    Deliver,
    Discard,
    Dispatch,
    Exited,
    Finish,
    ForgetConversation,
    FromAgent,
    FromCrew,
    Input,
    Interrupt,
    Judged,
    KeeperBegan,
    KeeperDied,
    Kill,
    Later,
    Launch,
    Move,
    Phase,
    Queued,
    Ready,
    Reject,
    Release,
    Reply,
    Rewound,
    Send,
    SetCaps,
    Start,
    Stop,
    StopProcess,
    TurnOver,
    Wake,
)
from confine.model import actions, events
from confine.model.errors import suggest
from confine.model.events import Ended, Message, TurnEnded
from confine.model.status import THROTTLED, Outcome

_IN_TERMINAL = "open in a terminal"
GO_ON = "Your last turn did not finish. Check what is already done, and carry on with the task."
_MOST_ASKS = 64
_PAUSES = (5, 30, 120, 300, 900)
"""Seconds, the last for each further one. The agent has already tried again by itself for some minutes."""
_MOST_PAUSES = 50
_LONGEST_PAUSE = 6 * 3600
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
            return _start(phase, message)
        case Send(message):
            return _send(phase, message)
        case Clear():
            return _clear(phase)
        case Interrupt():
            return _interrupt(phase)
        case Reply():
            return _reply(phase, given)
        case Kill(detail):
            return _stop(phase, Ended("killed", detail))
        case Attach(may_interrupt):
            return _attach(phase, interrupt=may_interrupt)
        case SetCaps():
            return phase, [Later() if phase.stage == "launching" else given]  # a launch writes the spec too
        case CheckAgain(recheck):
            waiting = replace(phase, stage="waiting", state="starting", runs=phase.runs + 1, detail="", check="running")
            return _rejected(phase, "resume") or (replace(waiting, recheck=recheck), [Dispatch()])
    assert_never(given)


def _from_agent(phase: Phase, given: FromAgent) -> Move:
    if phase.stage != "running" or phase.check == "running" or phase.setting_up:
        return phase, []
    if phase.attached:
        if isinstance(given, TurnOver):
            return _turn_over_in_terminal(phase, given)
        return _begin_turn(phase) if isinstance(given, events.TurnStarted) else phase, []
    if phase.state == "starting":
        return _ready(phase, given) if isinstance(given, Ready) else (phase, [])
    match given:
        case Heard(ids):
            inbox = tuple(replace(one, heard=True) if one.id in ids else one for one in phase.inbox)
            return replace(phase, inbox=inbox), []
        case Returned(message_id):
            inbox = tuple(replace(one, returned=True) if one.id == message_id else one for one in phase.inbox)
            return replace(phase, inbox=inbox), []
        case Background(tasks):
            return replace(phase, background=tasks), []
        case events.TurnStarted():
            return _begin_turn(phase), []
        case events.Asked(ask):
            return replace(phase, state="needs_input", asks=(*phase.asks, ask)[-_MOST_ASKS:]), []
        case events.Answered():
            asks = tuple(ask for ask in phase.asks if ask.id != given.id)
            state = "working" if phase.state == "needs_input" and not asks else phase.state
            return replace(phase, state=state, asks=asks), []
        case TurnOver():
            return _turn_over(phase, given)
    return phase, []


def _from_crew(phase: Phase, given: FromCrew) -> Move:
    match phase.stage, given:
        case "resting", Rewound():
            return _rewound(phase, given), []
        case "resting", _:
            pass
        case "waiting", Queued(reason):
            return replace(phase, state="queued", activity=reason), []
        case "waiting", Admitted():
            return replace(phase, state="starting", activity=""), []
        case "waiting", KeeperBegan():
            return _launch_check(phase, Ended("done")) if phase.recheck else _launch(phase)
        case "launching", Confined():
            return _confined(phase, given)
        case "running", Wake(spare_id) if phase.retry_at is not None:
            return _wake(phase, spare_id)
        case _, Stop(ending):
            return _stop(phase, ending)
        case "running" | "stopping", Exited(code, last_words):
            return _exited(phase, code, last_words)
        case "running" | "stopping", Judged(failure) if phase.ending:
            return _judged(phase, failure)
        case _, Broke(ending):
            return _finish(phase, phase.ending if phase.ending and phase.ending.state != "done" else ending)
        case _, KeeperDied():
            return _finish(phase, Ended("lost", "" if phase.recheck else _LOST))[0], []
    return phase, []


def _rewound(phase: Phase, given: Rewound) -> Phase:
    """Nothing of a later turn is taken up again. What the model never had is still owed to it."""
    outcome = "interrupted" if given.outcome in ("cut_off", "errored") else given.outcome
    owed = tuple(message for message in phase.inbox if not message.heard)
    check = "pending" if phase.terms.has_check and not given.has_checkout else phase.check
    return replace(phase, outcome=outcome, inbox=owed, check=check, detail=given.words)


def _confined(phase: Phase, given: Confined) -> Move:
    """The last moment at which a kill keeps anything from running."""
    if phase.ending and phase.ending.state != "done":
        ended, effects = _finish(phase, phase.ending)
        return ended, [Discard(), *effects]
    running = replace(phase, stage="running", attached=given.attached)
    if given.briefing and not any(given.briefing.text in message.text for message in phase.inbox):
        running = replace(running, inbox=(given.briefing, *phase.inbox))
    if given.attached:
        running = replace(running, state="idle", activity=_IN_TERMINAL)
    elif given.setup:
        running = replace(running, setting_up=True, activity="running the set-up line")
    elif phase.check != "running" and not phase.terms.converses:
        running = _begin_turn(running)
    return running, [Release()]


def _exited(phase: Phase, code: int, last_words: str) -> Move:
    if phase.stage == "stopping":
        return _conclude(phase, phase.ending) if phase.ending else _launch(phase)
    if phase.attached:  # however it ended, the worker is crew's again
        return _launch(replace(phase, attached=False))
    if phase.setting_up:
        failure = f"The set-up line exited with code {code}" + (f": {last_words}" if last_words else ".")
        return _finish(phase, Ended("failed", failure, code)) if code else _launch(phase)
    if not phase.terms.converses:
        phase = replace(phase, outcome="errored" if code else "succeeded")
    if code == 0 and phase.outcome == "succeeded" and not phase.inbox and not phase.background:
        return _conclude(phase, Ended("done", exit_code=0))
    words = last_words or phase.detail
    return _finish(phase, Ended("failed", f"Exited with code {code}" + (f": {words}" if words else "."), code))


# The moves that several inputs lead to.


def _launch(phase: Phase) -> Move:
    fresh = replace(phase, activity="", asks=(), background=(), setting_up=False, retry_at=None)
    return replace(fresh, stage="launching", state="starting"), [Launch()]


def _restart(phase: Phase) -> Move:
    """End the process that runs. Another is launched once it has gone."""
    stopping = replace(phase, stage="stopping", state="starting", activity="", asks=(), background=(), retry_at=None)
    return stopping, [StopProcess()]


def _begin_turn(phase: Phase) -> Phase:
    """The outcome is `cut_off` from the start, since whatever cuts it off may get no chance to say so."""
    check = "pending" if phase.terms.has_check else None
    begun = replace(phase, outcome="cut_off", detail="", background=(), check=check, retry_at=None)
    if phase.asks or not phase.terms.converses:
        return replace(begun, state="needs_input" if phase.asks else "working", activity="")
    return replace(begun, state="working", activity="thinking")


def _deliver(phase: Phase, messages: Sequence[Message]) -> Move:
    """Say these as one message, which takes their place in the inbox."""
    joined = Message(messages[-1].id, "\n\n".join(message.text for message in messages))
    others = tuple(message for message in phase.inbox if message not in messages)
    phase = replace(phase, inbox=(*others, joined), earlier_outcome=phase.outcome, halted=False)
    return _begin_turn(phase), [Deliver(joined)]


def _stop(phase: Phase, ending: Ended) -> Move:
    """The first reason to end stands. But any other outranks `done`, which would start a check or a later worker."""
    may_start_again = phase.stage == "resting" and (phase.state == "lost" or phase.blocked)
    if may_start_again and ending.state == "killed":  # so that neither `crew up` nor an earlier worker starts it
        return _finish(phase, ending)
    if phase.stage == "resting" or (phase.ending and phase.ending.state != "done"):
        return phase, []
    if phase.stage == "waiting":
        return _finish(phase, ending)
    if phase.stage == "running":
        return replace(phase, stage="stopping", ending=ending, retry_at=None), [StopProcess()]
    return replace(phase, ending=ending), []


def _conclude(phase: Phase, ending: Ended) -> Move:
    """The worker's own process is gone. Finished work goes to its check."""
    if ending.state != "done" or not phase.terms.has_check:
        return _finish(phase, ending)
    return _launch_check(phase, ending)


def _launch_check(phase: Phase, ending: Ended) -> Move:
    checking = replace(phase, stage="launching", state="working", check="running", ending=ending, asks=())
    return replace(checking, activity="running its check"), [Launch(check=True)]


def _judged(phase: Phase, failure: Message | None) -> Move:
    assert phase.ending is not None
    if phase.stage != "running":  # a check that was stopped has no verdict
        return _finish(phase, phase.ending)
    if failure is None or phase.recheck or phase.retried >= phase.terms.retries:
        return _finish(replace(phase, check="failed" if failure else "passed"), phase.ending)
    inbox = (*phase.inbox, failure) if phase.terms.converses else ()
    return _launch(replace(phase, inbox=inbox, check="pending", retried=phase.retried + 1, ending=None))


def _finish(phase: Phase, ending: Ended) -> Move:
    if phase.recheck:  # whatever became of the checks, the worker itself has ended as it had before
        before, verdict = phase.recheck.ending, phase.recheck.verdict if phase.check == "running" else phase.check
        ending = replace(before, detail=ending.detail or before.detail)
        phase = replace(phase, check=verdict, recheck=None)
    return _at_rest(phase, ending), [Finish(ending)]


def _at_rest(phase: Phase, ending: Ended) -> Phase:
    return replace(
        phase,
        stage="resting",
        state=ending.state,
        detail=ending.detail,
        blocked=ending.blocked,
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


# What each thing that a person can ask for does, at each stage.


def _start(phase: Phase, message: Message | None) -> Move:
    is_first_start = not phase.runs and phase.stage == "resting"
    if not is_first_start and (rejected := _rejected(phase, "resume")):
        return rejected
    if message and (rejected := _rejected(phase, "send")):
        return rejected
    # A person who saw the last start fail may repeat their message, and it must reach the agent only once.
    if message and not any(waiting.text == message.text and not waiting.heard for waiting in phase.inbox):
        phase = replace(phase, inbox=(*phase.inbox, message))
    return replace(phase, stage="waiting", state="starting", runs=phase.runs + 1, detail=""), [Dispatch()]


def _send(phase: Phase, message: Message) -> Move:
    if any(known.id == message.id for known in phase.inbox):  # the keeper died before it could say so
        return _start(phase, None) if phase.stage == "resting" else (phase, [])
    if rejected := _rejected(phase, "send"):
        return rejected
    if phase.stage == "resting":
        return _start(phase, message)
    if phase.ending:
        return phase, [Later()]
    accepted = replace(phase, inbox=(*phase.inbox, message))
    if phase.stage == "running" and phase.state != "starting" and not phase.attached:
        return _deliver(phase, [*(waiting for waiting in phase.inbox if waiting.returned), message])
    return accepted, []


def _clear(phase: Phase) -> Move:
    if rejected := _rejected(phase, "clear"):
        return rejected
    if not phase.terms.clears:
        return phase, [Reject(f"{phase.name}'s agent can't start a new conversation.", "Start another worker.")]
    if phase.stage in ("launching", "stopping"):
        return phase, [Later()]
    # A new conversation has nothing to go on with. What the agent never had is still owed to it.
    outcome = "interrupted" if phase.outcome in ("cut_off", "errored") else phase.outcome
    owed = tuple(message for message in phase.inbox if not message.heard and not message.returned)
    fresh = replace(phase, outcome=outcome, inbox=owed, halted=False)
    if phase.stage == "running":
        restarting, effects = _restart(fresh)
        return restarting, [ForgetConversation(), *effects]
    started, effects = _start(fresh, None) if phase.stage == "resting" else (fresh, [])
    return started, [ForgetConversation(), *effects]


def _interrupt(phase: Phase) -> Move:
    if rejected := _rejected(phase, "interrupt"):
        return rejected
    if phase.stage != "running":
        return phase, [Later()]
    if phase.background and not phase.asks:  # only its tasks run, so no end of a turn may follow
        return replace(phase, state="idle", outcome="interrupted", activity="", halted=True), [Interrupt()]
    return replace(phase, halted=phase.halted or phase.state != "idle"), [Interrupt()]


def _reply(phase: Phase, given: Reply) -> Move:
    if rejected := _rejected(phase, "answer"):
        return rejected
    if phase.stage != "running" or not any(ask.id == given.ask_id for ask in phase.asks):
        return phase, [Reject("That request is no longer waiting.", suggest("show", phase.name))]
    return phase, [given]


def _attach(phase: Phase, *, interrupt: bool) -> Move:
    name = phase.name
    if rejected := _rejected(phase, "attach"):
        return rejected
    if phase.stage == "resting":
        if phase.state == "killed" and phase.outcome == "cut_off":  # a look at it must not set it going again
            unheard = tuple(message for message in phase.inbox if not message.heard)
            phase = replace(phase, outcome="interrupted", inbox=unheard)
        return _start(replace(phase, attached=True), None)
    if phase.setting_up or (phase.stage == "waiting" and phase.state == "queued"):
        return phase, [Reject(f"{name} is still {phase.state}.", suggest("wait", name, "Wait for it"))]
    if phase.stage != "running" or phase.state == "starting":
        return phase, [Later()]
    if not interrupt and (phase.state in ("working", "needs_input") or phase.background):
        return phase, [Reject(f"{name} is at work.", suggest("attach --interrupt", name, "To stop that and take over"))]
    return _restart(replace(phase, attached=True))


def _rejected(phase: Phase, action: actions.LifeCycleAction) -> Move | None:
    found = actions.rejection(action, phase)
    return (phase, [Reject(found.reason, found.suggestion or found.fix)]) if found else None


# What the agent's own news does to a running worker.


def _ready(phase: Phase, greeting: Ready) -> Move:
    """Say, as one message, all that the conversation lacks. If it lacks nothing, unfinished work is taken up again."""
    owed = [message for message in phase.inbox if message.id not in greeting.remembered]
    if owed or phase.inbox or phase.outcome in ("cut_off", "errored"):
        return _deliver(replace(phase, inbox=()), owed or [Message(greeting.spare_id, GO_ON)])
    if phase.outcome == "succeeded" and phase.terms.ends_when_idle:
        return _stop(phase, Ended("done"))
    return replace(phase, state="idle"), []


def _turn_over(phase: Phase, end: TurnOver) -> Move:
    turn, ends_when_idle = end.turn, phase.terms.ends_when_idle
    inbox = tuple(message for message in phase.inbox if not _is_settled(message, turn))
    phase = replace(phase, asks=(), activity="", detail=turn.error, inbox=inbox, outcome=_outcome(phase, turn))
    came_late = not turn.fatal and any(not message.heard and not message.returned for message in inbox)
    owed = [message for message in inbox if message.returned] if phase.outcome == "succeeded" else []
    if came_late or owed:
        phase = _begin_turn(replace(phase, halted=False))

    if end.used_up:
        return _stop(phase, Ended("killed", end.used_up, capped=True))
    if turn.out_of_budget:  # a cap has been raised since the launch
        return _restart(replace(phase, outcome="cut_off", detail=""))
    if came_late:  # the agent has it, and starts the next turn by itself
        return phase, []
    if owed:
        return _deliver(phase, owed)
    if turn.throttled and phase.terms.waits_out_limits and phase.pauses < _MOST_PAUSES:
        return _pause(phase, end), []
    phase = replace(phase, pauses=0)
    if turn.fatal or (turn.error and ends_when_idle):
        return _stop(phase, Ended("failed", turn.error))
    if ends_when_idle and phase.outcome == "succeeded":
        return _stop(replace(phase, state="working"), Ended("done"))
    awaits_tasks = ends_when_idle and phase.outcome == "cut_off" and phase.background
    return replace(phase, state="working" if awaits_tasks else "idle"), []


def _pause(phase: Phase, end: TurnOver) -> Phase:
    wait = max(_PAUSES[min(phase.pauses, len(_PAUSES) - 1)], (end.turn.lifts_at or 0) - end.now)
    retry_at = end.now + min(wait, _LONGEST_PAUSE)
    words = f"{THROTTLED}; tries again at {time.strftime('%T', time.localtime(retry_at))}"
    return replace(phase, state="queued", activity=words, detail="", pauses=phase.pauses + 1, retry_at=retry_at)


def _wake(phase: Phase, spare_id: str) -> Move:
    dropped = [message for message in phase.inbox if message.returned]
    return _deliver(phase, dropped or [Message(spare_id, GO_ON)])


def _turn_over_in_terminal(phase: Phase, end: TurnOver) -> Move:
    """A turn of the person's own. Whatever was cut off before it, they have now dealt with."""
    unheard = tuple(message for message in phase.inbox if not message.heard)
    phase = replace(phase, halted=False)
    phase = replace(phase, state="idle", activity=_IN_TERMINAL, inbox=unheard, outcome=_outcome(phase, end.turn))
    return _stop(phase, Ended("killed", end.used_up, capped=True)) if end.used_up else (phase, [])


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
