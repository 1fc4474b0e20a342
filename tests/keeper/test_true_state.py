"""What the life cycle promises, on real keepers and real Claude Code."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from confine.keeper.lifecycle.step import GO_ON
from confine.model import events
from confine.model.spec import Caps
from tests.support.cutting import KILL_CALLER, KILL_KEEPER, cut_points
from tests.support.world import CREW, command_line, until, write
from tui.demo.model import Call, bash


def last_conversation(world):
    return json.dumps([request for request in world.requests if request.get("tools")][-1]["messages"])


@pytest.mark.parametrize("victim", ["worker", "keeper"])
def test_a_task_and_a_message_outlive_a_kill_just_after_they_were_accepted(world, victim):
    world.start("the-task")
    world.workers.send("w", "the-message")
    world.workers.kill("w") if victim == "worker" else world.keeper().kill()
    until(lambda: not world.status().is_live)
    world.crew("resume", "w")
    assert world.wait().waiting == 0
    assert [last_conversation(world).count(text) for text in ("the-task", "the-message")] == [1, 1]


def test_a_message_sent_in_the_middle_of_a_tool_call_outlives_the_keeper(world):
    world.model.scripts["long job"] = [bash("touch started; sleep 100")]
    world.start("long job")
    until((world.folder / "started").exists)
    world.crew("send", "w", "the-message")
    world.keeper().kill()
    until(lambda: world.status().state == "lost")
    assert world.json("show", "w")["waiting"] == 1
    world.model.scripts["the-message"] = ["Got it."]
    world.crew("resume", "w")
    assert world.wait().result == "Got it." and last_conversation(world).count("long job") == 1


def test_messages_sent_together_to_an_ended_worker_all_arrive_once(world):
    world.turn(["Hello."])
    world.workers.kill("w")
    texts = [f"message-{number}" for number in range(4)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda text: world.crew("send", "w", text), texts))
    world.crew("wait", "w", "--ok")
    assert [last_conversation(world).count(text) for text in texts] == [1] * 4


def test_kill_returns_when_its_run_has_ended_though_a_resume_follows(world):
    world.command("trap 'touch told; sleep 0.5; exit' TERM; touch up; sleep 100 & wait")
    until((world.folder / "up").exists)
    with subprocess.Popen([CREW, "kill", "w"], env=world.env, stdout=subprocess.DEVNULL) as kill:
        until((world.folder / "told").exists)
        kill.send_signal(signal.SIGSTOP)
        world.wait()
        world.crew("resume", "w")
        kill.send_signal(signal.SIGCONT)
        assert kill.wait(50) == 0
    assert world.status().state == "working"


def test_a_crews_worker_that_was_cut_off_goes_on_before_it_is_done(world):
    world.model.scripts |= {"build it": [bash("touch started; sleep 100")], GO_ON: [bash("touch built"), "Built."]}
    write(world.folder / "crew.toml", '[workers.w]\ntask = "build it"')
    world.crew("up")
    until((world.folder / "started").exists)
    until(lambda: "sleep 100" in (world.project / f"{world.status().session_id}.jsonl").read_text())
    world.keeper().kill()
    assert "cut off" in world.crew("wait", "w", "--ok", code=1).stderr
    world.crew("resume", "w")
    assert world.crew("wait", "w", "--ok").stdout == "done\n" and (world.folder / "built").exists()


@pytest.mark.parametrize(("in_crew", "meanwhile", "after"), [(True, "working", "done"), (False, "idle", "idle")])
def test_a_background_task_is_shown_and_is_not_finished_work(world, in_crew, meanwhile, after):
    job = {"command": "until [ -e go ]; do sleep 0.05; done; touch built", "description": "the slow build"}
    world.model.scripts["build it"] = [Call("Bash", job | {"run_in_background": True}), "Started."]
    write(world.folder / "crew.toml", '[workers.w]\ntask = "build it"')
    world.crew(*(["up"] if in_crew else ["start", "--name", "w", "build it"]))
    until(lambda: world.status().background and world.status().result)
    assert world.status().state == meanwhile and "the slow build" in world.crew("list").stdout
    world.crew("wait", "w", "--ok", "--timeout", "0.3", code=1)
    write(world.folder / "go")
    assert world.crew("wait", "w", "--ok").stdout == f"{after}\n" and (world.folder / "built").exists()


def test_work_whose_turn_ended_in_an_error_is_not_ok_and_merges_only_by_force(world):
    world.repository()
    world.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    world.turn([bash("echo half > readme"), 429], wants_checkout=True)
    assert world.crew("wait", "w").stdout == "idle\n"
    assert "error" in world.crew("wait", "w", "--ok", code=1).stderr
    assert "--force" in world.crew("merge", "w", code=1).stderr
    world.workers.kill("w")
    world.crew("merge", "w", code=1)
    assert (world.folder / "readme").read_text() == "hello\n"
    world.crew("merge", "w", "--force")
    assert (world.folder / "readme").read_text() == "half\n"


def test_a_command_that_failed_is_not_ok_and_merges_with_a_word(world):
    world.repository()
    world.command("echo half > readme; exit 3", wants_checkout=True)
    world.crew("wait", "w", "--ok", code=1)
    assert "ended in an error" in world.crew("merge", "w").stdout


@pytest.mark.linux
@pytest.mark.parametrize(("check", "code"), [("true", 0), ("false", 1)])
def test_ok_needs_the_check_whose_time_does_not_count(world, check, code):
    world.crew(
        "start", "--name", "w", "--engine", "command", "--max-time", "1.5", "--check", f"sleep 2.5; {check}", ":"
    )
    assert world.crew("wait", "w", "--ok", code=code).stdout == "done\n"


@pytest.mark.linux
@pytest.mark.parametrize("share", range(2))
@pytest.mark.parametrize("victim", [KILL_CALLER, KILL_KEEPER])
def test_a_start_with_a_checkout_that_is_cut_off_at_any_step_can_be_resumed_or_removed(world, victim, share):
    world.repository()
    start = ("start", "--name", "w", "--checkout", "--engine", "command", "test -e readme")
    for step in cut_points(world, start, victim, share, 2 if victim == KILL_CALLER else 6):
        if "w" not in [status.name for status in world.workers.all()]:
            world.crew(*start)
        elif world.wait().state != "done" and step % 4 < 2:
            world.workers.resume("w")
            assert world.wait().state == "done", world.status().detail
        world.wait()
        world.crew("rm", "--purge", "w")
        assert not list(world.root.glob("data*/**/w")) and not list(world.data.glob("sessions/*"))


def test_a_task_of_the_keeper_that_fails_stops_the_worker_and_says_why(world):
    """The watchdog reads the other workers' records for the crew's cap, and here it can't."""
    workers = '[defaults]\nengine = "command"\n[workers.other]\ntask = "sleep 100"\n[workers.w]\ntask = "sleep 100"'
    write(world.folder / "crew.toml", f"max_time = 1000\n{workers}")
    world.crew("up")
    other = world.data / "workers/other"
    (other / "away").symlink_to(other)
    (other / "held").hardlink_to(other / "lock")
    (other / "away").replace(other / "lock")
    status = world.wait()
    (other / "held").replace(other / "lock")
    world.workers.kill("other")
    assert status.state == "failed" and f"{other}/lock" in status.detail
    until(lambda: not world.leftovers())


def queue_of(world, count, limit=1):
    workers = "".join(
        f'[workers.w{n}]\ntask = "echo {n} >> order; until [ -e go ]; do sleep 0.02; done"\n' for n in range(count)
    )
    write(world.folder / "crew.toml", f'limit = {limit}\n[defaults]\nengine = "command"\n{workers}')
    world.crew("up")


def crew_processes(world):
    return [process for process in world.processes() if "confine.keeper" in " ".join(command_line(process))]


def test_queued_workers_share_one_process_which_leaves_with_the_last(world):
    queue_of(world, 8)
    assert [status.state for status in world.workers.all()] == ["working", *["queued"] * 7]
    assert len(crew_processes(world)) == 2
    assert world.workers.kill("w3").state == "killed"
    write(world.folder / "go")
    world.wait("w7")
    assert (world.folder / "order").read_text().split() == list("0124567")
    until(lambda: not world.leftovers())


def test_after_a_reboot_up_starts_what_never_ran_and_not_what_was_killed(world):
    queue_of(world, 4)
    world.workers.kill("w2")
    for process in sorted(crew_processes(world), key=lambda process: "confine.keeper.queue" not in process.cmdline()):
        process.kill()
    until(lambda: [status.state for status in world.workers.all()] == ["lost", "lost", "killed", "lost"])
    world.crew("kill", "w3")
    write(world.folder / "go")
    world.crew("up")
    assert [world.wait(f"w{n}").state for n in range(4)] == ["lost", "done", "killed", "killed"]


def test_a_queued_worker_takes_a_message_and_starts_with_its_own_environment(world):
    first = '[workers.first]\nengine = "command"\ntask = "until [ -e go ]; do sleep 0.02; done"'
    write(world.folder / "crew.toml", f'{first}\n[workers.w]\ntask = "the-task"\nafter = "first"')
    world.env["GOFLAGS"] = "from-up"
    world.crew("up")
    world.env["GOFLAGS"] = "from-send"
    world.model.scripts["the-message"] = [bash("echo $GOFLAGS > seen")]
    world.crew("send", "w", "the-message")
    assert not any(b"from-up" in path.read_bytes() for path in world.data.rglob("*") if path.is_file())
    write(world.folder / "go")
    assert world.wait().state == "done" and (world.folder / "seen").read_text() == "from-up\n"
    assert [prompt.text for prompt in world.events(events.Prompt)] == ["the-task\n\nthe-message"]


def in_background(line):
    return Call("Bash", {"command": line, "run_in_background": True})


@pytest.mark.parametrize("cut", [("kill", "w"), ("send", "w", "/clear"), ("interrupt", "w")])
def test_background_work_that_is_cut_off_is_not_ok(world, cut):
    world.turn([in_background("sleep 100"), "Started."])
    world.crew(*cut)
    world.workers.kill("w")
    world.crew("wait", "w", "--ok", code=1)


def test_a_time_cap_reaches_a_background_task(world):
    world.turn([in_background("sleep 100"), "Started."], caps=Caps(seconds=5))
    assert "time cap" in world.crew("wait", "w", "--ok", code=1).stderr


@pytest.mark.linux
@pytest.mark.parametrize("task", ["shell", "subagent"])
def test_an_interrupt_while_only_background_tasks_run_leaves_it_idle_and_unfinished(world, task):
    job = "touch started; sleep 100"
    subagent = Call("Agent", {"description": "errand", "prompt": "the errand", "subagent_type": "general-purpose"})
    world.model.scripts |= {
        "the errand": [bash(job)],
        "the job": [subagent if task == "subagent" else in_background(job), "Begun."],
        "task-notification": ["Noted."],
    }
    world.start("the job", check="true")
    until(lambda: world.status().background and (world.folder / "started").exists())
    world.crew("interrupt", "w")
    until(lambda: task == "shell" or not world.status().background)  # Claude ends a subagent, and leaves a shell
    assert (world.wait().state, world.status().outcome, world.status().check) == ("idle", "interrupted", "pending")


@pytest.mark.parametrize(("first", "code"), [("Done.", 0), (400, 1)])
@pytest.mark.parametrize("command", ["/cost", "/compact"])
def test_a_command_of_the_agents_own_leaves_the_work_as_it_stood(world, first, code, command):
    world.turn([bash("true"), first])
    world.model.scripts.clear()
    world.crew("send", "w", command)
    world.crew("wait", "w", "--ok", code=code)


def test_a_task_that_a_hook_blocks_is_not_done_and_is_kept(world):
    hooks = {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "test -e go || exit 2"}]}]}
    write(world.config / "settings.json", json.dumps({"hooks": hooks}))
    write(world.folder / "crew.toml", '[workers.w]\ntask = "the-task"')
    world.crew("up", code=None)
    assert world.wait().state == "failed" and "hook" in world.status().detail
    write(world.folder / "go")
    world.crew("resume", "w")
    assert world.wait().state == "done" and "the-task" in last_conversation(world)
