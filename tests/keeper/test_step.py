"""The life cycle's pure step function, under seeded sequences of everything that can happen to a worker.

`Simulation` plays the keeper, the agent and the model. It does what the effects say, and nothing by itself.
"""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from confine.agents.protocol import Background, Heard, Returned
from confine.keeper.lifecycle import phase as p
from confine.keeper.lifecycle.step import GO_ON, step
from confine.model import actions, events
from confine.model.events import Answer, Ask, Ended, Message
from confine.model.shown import Worker
from confine.model.status import LIVE, Status

pytestmark = pytest.mark.fast

TASK = "<task>"
FAULT = Ended("failed", "A task of the keeper failed.")


class Simulation:
    def __init__(self, *, converses=True, in_crew=False, has_check=False, has_setup=False, retries=0):
        terms = p.Terms(
            name="w",
            converses=converses,
            clears=converses,
            attaches=converses,
            ends_when_idle=in_crew or has_check,
            has_check=has_check,
            retries=retries,
            waits_out_limits=in_crew,
        )
        self.phase = p.Phase(terms=terms, inbox=(Message("task", TASK, is_task=True),) * converses)
        self.ids = map(str, itertools.count())
        self.accepted = [TASK] * converses
        self.seen_by_model = []
        self.transcript = {}
        self.effects = []
        self.finished_work = False
        self.killed = False
        self.owes_setup = has_setup
        self.failed_checks = 0
        self.terminal_is_there = False
        self.drop_everything()

    def drop_everything(self):
        self.dispatched, self.launching, self.process = False, None, None
        self.unread, self.context, self.tasks = [], [], ()
        self.greeted = self.in_turn = self.told_to_stop = False

    def give(self, given):
        self.phase, effects = step(self.phase, given)
        self.effects += effects
        for effect in effects:
            self.carry_out(effect)
        self.check_invariants()
        return not any(isinstance(effect, p.Reject | p.Later) for effect in effects)

    def carry_out(self, effect):
        match effect:
            case p.Dispatch():
                self.dispatched, self.killed = True, False
            case p.Launch(check):
                assert self.process is None and self.launching is None and not self.killed
                assert self.finished_work or not check
                self.launching = "check" if check else "setup" if self.owes_setup else "worker"
                if self.phase.attached and self.terminal_is_there:
                    self.launching = "interface"
            case p.Release():
                assert not self.killed, "something ran after a kill"
                kind = self.launching
                assert kind == "setup" or not self.owes_setup, "the worker ran before its set-up had succeeded"
                self.drop_everything()
                self.process = kind
                self.finished_work &= kind == "check" or self.phase.terms.converses
            case p.Discard():
                self.launching = None
            case p.Deliver(message):
                assert self.process == "worker" and self.greeted and not self.told_to_stop
                self.unread.append(message)
                self.finished_work = False
            case p.StopProcess():
                assert self.process
                self.told_to_stop = True
            case p.ForgetConversation():
                self.transcript, self.context, self.unread, self.in_turn = {}, [], [], False
            case p.Finish(ending):
                assert self.process is None and self.launching is None, "the lock went before the process"
                assert ending.state != "done" or (self.finished_work and not self.killed)
                self.drop_everything()

    def check_invariants(self):
        phase = self.phase
        waiting = [message.text for message in phase.inbox]
        for text in self.accepted:
            is_saved = any(text in saved for saved in self.transcript.values()) and phase.inbox
            assert is_saved or any(text in other for other in waiting + self.seen_by_model), f"{text} was lost"
        assert (phase.stage == "resting") == (phase.state not in LIVE) or phase.runs == 0
        assert (phase.state == "needs_input") == bool(phase.asks) or phase.stage == "stopping"
        assert phase.state != "done" or (phase.outcome == "succeeded" and not phase.inbox)
        assert phase.state != "done" or not phase.terms.has_check or phase.check in ("passed", "failed")
        assert phase.outcome != "succeeded" or self.finished_work
        assert phase.check not in ("passed", "failed") or self.finished_work
        assert phase.setting_up == (self.process == "setup")
        assert not phase.setting_up or phase.state == "starting", "the set-up's time would be counted"
        assert not self.owes_setup or not (self.seen_by_model or phase.outcome)
        assert (self.process == "interface") <= phase.attached and not (phase.attached and phase.stage == "resting")
        assert phase.retried <= min(self.failed_checks, phase.terms.retries)
        assert phase.check != "failed" or phase.retried == phase.terms.retries
        assert phase.retry_at is None or (phase.state == "queued" and self.process == "worker")
        self.check_actions()

    def check_actions(self):
        """What a status offers is never turned down."""
        phase = self.phase
        status = Status(name="w", state=phase.state, engine="", folder="", profile="", created=0)
        status.held, status.asks, status.check = phase.runs == 0, list(phase.asks), phase.check
        commands = {"resume": p.Start(), "send": p.Send(Message("?", "?")), "interrupt": p.Interrupt()}
        commands |= {"attach": p.Attach(interrupt=True), "cap": p.SetCaps()}
        status.attached, status.retry_at, status.session_id = phase.attached, phase.retry_at, "session"
        worker = Worker(**structs.asdict(status), converses=phase.terms.converses, attaches=phase.terms.attaches)
        for action in actions.available(worker):
            if action in commands:
                assert not any(isinstance(effect, p.Reject) for effect in step(phase, commands[action])[1]), action

    # People

    def resume(self):
        self.give(p.Start())

    def send(self):
        text = f"<{next(self.ids)}>"
        if self.give(p.Send(Message(text, text))):
            self.accepted.append(text)
            self.check_invariants()

    def clear(self):
        """It may be the message that fails each turn, so one that the agent turned down goes with the conversation."""
        dropped = [message.text for message in self.phase.inbox if message.returned]
        if not any(isinstance(effect, p.Reject | p.Later) for effect in step(self.phase, p.Clear())[1]):
            self.accepted = [text for text in self.accepted if not any(text in other for other in dropped)]
        self.give(p.Clear())

    def interrupt(self):
        if self.give(p.Interrupt()) and self.in_turn:
            self.call_model()
            self.end_turn(events.TurnEnded(interrupted=True))

    def answer(self):
        if self.give(p.Reply("ask", Answer(True))):
            self.give(events.Answered("ask", "allowed"))

    def kill(self):
        self.killed |= self.phase.stage != "resting"
        self.give(p.Kill())

    def attach(self, interrupt=True):
        if not self.owes_setup and not self.phase.attached:  # a client sees to it that there is a conversation
            self.terminal_is_there = True
            return self.give(p.Attach(interrupt))
        return False

    def attach_without_interrupting(self):
        was_at_work = self.process == "worker" and (self.in_turn or self.unread)
        assert not (self.attach(interrupt=False) and was_at_work)

    def type_in_terminal(self):
        if self.process == "interface" and not self.told_to_stop:
            self.in_turn, self.finished_work = True, False
            self.give(events.TurnStarted())

    def hang_up(self):
        self.terminal_is_there = False
        if self.process == "interface":
            self.exit(129)

    def raise_cap(self):
        before = self.phase
        self.give(p.SetCaps())
        assert self.phase == before

    # Faults and limits

    def fail_check(self):
        if self.process == "check":
            self.exit(1)

    def hit_rate_limit(self):
        if self.in_turn:
            self.end_turn(events.TurnEnded(error="429", throttled=True))

    def outrun_budget(self):
        if self.in_turn:
            self.end_turn(events.TurnEnded(error="budget", out_of_budget=True))

    def cap(self):
        self.give(p.Stop(Ended("killed", "cap")))

    def queue(self):
        if self.dispatched:
            self.give(p.Queued("waiting for a turn"))

    def keeper_dies(self):
        self.drop_everything()
        self.give(p.KeeperDied())

    def keeper_breaks(self):
        self.drop_everything()
        self.give(p.Broke(FAULT))

    def crash(self):
        if self.process:
            self.exit(1)

    # The agent

    def ask(self):
        if self.in_turn and self.process == "worker":
            self.give(events.Asked(Ask("ask", "Bash", "ls")))

    def start_background_task(self):
        self.tasks = ("build",) if self.in_turn and self.process == "worker" else self.tasks

    def fail_turn(self):
        if self.in_turn:
            self.end_turn(events.TurnEnded(error="429"))

    def drop_message(self):
        """As an ACP agent does with a prompt that fails at once."""
        if self.unread and self.process == "worker" and not self.in_turn and self.unread[0].id not in self.transcript:
            self.give(Returned(self.unread.pop(0).id))
            self.end_turn(events.TurnEnded(error="400"))

    def save_only(self):
        """Claude writes a message to its transcript before it calls the model."""
        if self.unread and self.process == "worker":
            self.transcript[self.unread[0].id] = self.unread[0].text

    def call_model(self):
        unread, self.unread = self.unread, []
        self.in_turn = True
        self.transcript |= {message.id: message.text for message in unread}
        self.seen_by_model += self.transcript.values()
        self.give(Heard(frozenset(message.id for message in unread)))

    def end_turn(self, turn):
        self.in_turn = False
        self.finished_work = not (turn.error or turn.interrupted or self.unread or self.tasks)
        self.give(Background(self.tasks))
        self.give(p.TurnOver(turn))

    def exit(self, code):
        kind, self.process = self.process, None
        self.finished_work |= kind == "worker" and code == 0 and not self.phase.terms.converses
        self.owes_setup &= not (kind == "setup" and code == 0)
        self.in_turn = False
        self.failed_checks += kind == "check" and code != 0
        failure = Message(next(self.ids), "<the check failed>") if code else None
        self.give(p.Judged(failure) if kind == "check" else p.Exited(code))

    def advance(self):
        """The next thing that happens when nothing goes wrong. Returns whether there was one."""
        if self.dispatched:
            self.dispatched = False
            self.give(p.Admitted())
            self.give(p.KeeperBegan())
        elif self.launching:
            self.give(p.Confined(setup=self.launching == "setup", attached=self.launching == "interface"))
        elif self.process is None:
            return False
        elif self.told_to_stop:
            self.exit(143)
        elif self.process in ("check", "setup") or not self.phase.terms.converses:
            self.exit(0)
        elif self.process == "interface":
            self.end_turn(events.TurnEnded("result")) if self.in_turn else self.exit(0)
        elif self.phase.retry_at is not None:
            self.give(p.Wake(next(self.ids)))
        elif not self.greeted:
            self.greeted = True
            self.give(p.Ready(frozenset(self.transcript), next(self.ids)))
        elif self.in_turn:
            self.end_turn(events.TurnEnded("result"))
        elif self.unread:
            self.call_model()
        elif self.tasks:
            self.tasks, self.in_turn, self.finished_work = (), True, False
            self.give(events.TurnStarted())
        else:
            return False
        return True

    def settle(self):
        for _ in range(50):
            if not self.advance():
                return self.phase.state
        raise AssertionError("it never comes to rest")


HAPPENINGS = [
    *["advance"] * 18,
    *["resume", "send", "kill"] * 2,
    *["clear", "interrupt", "answer", "cap", "queue", "keeper_dies", "keeper_breaks", "crash"],
    *["ask", "start_background_task", "fail_turn", "drop_message", "save_only"],
    *["attach", "attach_without_interrupting", "type_in_terminal", "hang_up", "raise_cap"],
    *["fail_check", "hit_rate_limit", "outrun_budget"],
]


@pytest.mark.parametrize("converses", [True, False])
@pytest.mark.parametrize(("in_crew", "has_check"), [(False, False), (True, False), (True, True)])
@settings(derandomize=True, database=None, deadline=None, max_examples=250)
@given(st.lists(st.sampled_from(HAPPENINGS), min_size=12, max_size=60), st.booleans(), st.integers(0, 2))
def test_whatever_happens_nothing_is_lost_and_the_state_is_true(
    converses, in_crew, has_check, happenings, has_setup, retries
):
    worker = Simulation(converses=converses, in_crew=in_crew, has_check=has_check, has_setup=has_setup, retries=retries)
    worker.resume()
    for happening in happenings:
        getattr(worker, happening)()
    state = worker.settle()
    assert state not in LIVE or (state == "idle" and not worker.killed)

    worker.send() if converses else worker.resume()
    assert worker.settle() in ("idle", "done")
    assert all(any(text in seen for seen in worker.seen_by_model) for text in worker.accepted)


def run_until(worker, condition):
    worker.resume()
    while not condition():
        assert worker.advance()


@pytest.mark.parametrize("moment", ["stopping for its check", "check is being confined", "check runs"])
def test_a_kill_around_the_start_of_a_check_is_not_lost(moment):
    worker = Simulation(has_check=True)
    reached = {
        "stopping for its check": lambda: worker.told_to_stop,
        "check is being confined": lambda: worker.launching == "check",
        "check runs": lambda: worker.process == "check",
    }
    run_until(worker, reached[moment])
    worker.kill()
    assert (worker.settle(), worker.phase.check) == ("killed", "pending")
    calls = len(worker.seen_by_model)
    worker.resume()
    assert (worker.settle(), worker.phase.check, len(worker.seen_by_model)) == ("done", "passed", calls)


def test_a_resume_after_a_cut_asks_the_model_to_go_on_and_does_not_repeat_the_task():
    worker = Simulation(in_crew=True)
    run_until(worker, lambda: worker.in_turn)
    worker.keeper_dies()
    worker.resume()
    assert worker.settle() == "done" and list(worker.transcript.values()) == [TASK, GO_ON]


def test_a_turn_that_the_user_interrupted_is_neither_done_nor_taken_up_again():
    worker = Simulation(in_crew=True)
    run_until(worker, lambda: worker.in_turn)
    worker.interrupt()
    assert worker.settle() == "idle"
    worker.keeper_dies()
    worker.resume()
    assert worker.settle() == "idle" and list(worker.transcript.values()) == [TASK]


def test_a_message_that_is_sent_twice_under_one_id_is_delivered_once():
    worker = Simulation()
    run_until(worker, lambda: worker.greeted)
    for _ in range(2):
        worker.give(p.Send(Message("id", "hello")))
    assert worker.effects.count(p.Deliver(Message("id", "hello"))) == 1


def test_a_failed_check_is_tried_again_as_often_as_allowed_even_across_a_keepers_death():
    worker = Simulation(has_check=True, retries=2)
    for _ in range(3):
        run_until(worker, lambda: worker.process == "check")
        worker.fail_check()
        worker.keeper_dies()
    assert (worker.phase.state, worker.phase.check) == ("done", "failed")
    assert sum("the check failed" in text for text in worker.transcript.values()) == 2


def test_pauses_grow_and_keep_to_the_services_word_and_end_in_a_failure():
    worker = Simulation(in_crew=True)
    run_until(worker, lambda: worker.in_turn)
    worker.end_turn(events.TurnEnded(error="429", throttled=True, lifts_at=4000))
    waits = []
    while worker.phase.state == "queued":
        waits.append(worker.phase.retry_at)
        run_until(worker, lambda: worker.in_turn)
        worker.hit_rate_limit()
    assert waits[:6] == [4000, 30, 120, 300, 900, 900] and len(waits) == 50
    assert worker.settle() == "failed"


@pytest.mark.parametrize("killed", [True, False])
def test_a_look_at_a_killed_worker_does_not_set_it_going_but_a_hang_up_does_not_stop_a_busy_one(killed):
    worker = Simulation(in_crew=True)
    run_until(worker, lambda: worker.in_turn)
    if killed:
        worker.kill()
        worker.settle()
    worker.attach()
    run_until(worker, lambda: worker.process == "interface")
    worker.hang_up()
    assert worker.settle() == ("idle" if killed else "done")
