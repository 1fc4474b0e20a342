"""Every agent goes through the same journey, and has no tool or request that crew has not classed."""

import base64
import json
import re
import shlex
import typing
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

from confine.agents import engines
from confine.agents.codex.requests import Request
from confine.model import events
from confine.model.events import Answer, Todo
from tests.support.acp import add_copilot, add_gemini, add_opencode
from tests.support.codex import add_codex, with_default_model
from tests.support.world import PICTURE, SECRET, command_line, until, write
from tui.demo.model import Call, Thought, bash

pytestmark = pytest.mark.linux
CONVERSATIONS = (
    ".claude/projects/other/a.jsonl", ".codex/sessions/a.jsonl", ".gemini/tmp/a.jsonl",
    ".local/share/opencode/storage/a.json", ".copilot/session-state/a.jsonl",
)  # fmt: skip
OPTIONS = [{"label": label, "description": label} for label in ("Red", "Blue")]
ITEMS = (("one", "completed"), ("two", "in_progress"))


class Agent(NamedTuple):
    """How it is set up, and how its model asks for each thing."""

    add: Callable
    shell: Callable[[str], Call]
    tools: str
    """Those that crew has classed: each either stays within a turn, or is waited for."""
    model: str | None = None
    question: Call | str = "Which colour?"
    background: Callable[[str], Call] | None = None
    todo: tuple[Call, ...] = ()
    goes_back: bool = False


def add_claude(world):
    world.env["CLAUDE_CODE_MAX_RETRIES"] = "0"


def described(tool, **more):
    return lambda line: Call(tool, {"command": line, "description": "a job"} | more)


AGENTS = {
    "claude": Agent(
        add_claude,
        bash,
        "Agent AskUserQuestion Bash DeferredToolPlaceholder Edit EnterPlanMode ExitPlanMode Monitor NotebookEdit Read "
        "ReportFindings Skill TaskStop ToolSearch WebFetch WebSearch Workflow Write",
        model="claude-sonnet-4-5",
        question=Call(
            "AskUserQuestion",
            {"questions": [{"question": "Which colour?", "header": "Hue", "options": OPTIONS, "multiSelect": False}]},
        ),
        background=described("Bash", run_in_background=True),
        todo=(
            *(Call("TaskCreate", {"subject": text, "description": text}) for text, _ in ITEMS),
            *(Call("TaskUpdate", {"taskId": str(n), "status": status}) for n, (_, status) in enumerate(ITEMS, 1)),
        ),
        goes_back=True,
    ),
    "codex": Agent(
        with_default_model,
        lambda line: Call("exec", {"script": f"text(await tools.exec_command({json.dumps({'cmd': line})}))"}),
        "apply_patch clock clock__curr_time collaboration exec exec_command followup_task functions interrupt_agent "
        "list_agent_models list_agents list_mcp_resource_templates list_mcp_resources read_mcp_resource "
        "request_user_input_async send_message send_message_to_user_async sleep spawn_agent view_image wait wait_agent "
        "web__run write_stdin",
        question=Call("request_user_input_async", {"questions": [{"title": "Which colour?"}]}),
        goes_back=True,
    ),
    "gemini": Agent(
        lambda world: add_gemini(world, general={"maxAttempts": 1, "enableAutoUpdate": False}),
        described("run_shell_command"),
        "activate_skill enter_plan_mode glob google_web_search grep_search invoke_agent list_background_processes "
        "list_directory read_background_output read_file replace run_shell_command update_topic web_fetch write_file "
        "write_todos",
        model="gemini-2.5-flash",
        background=described("run_shell_command", is_background=True),
    ),
    "opencode": Agent(
        add_opencode,
        described("bash"),
        "bash edit glob grep read skill task todowrite webfetch write",
        model="anthropic/claude-sonnet-4-5",
        todo=(Call("todowrite", {"todos": [{"content": text, "status": s, "priority": "low"} for text, s in ITEMS]}),),
    ),
    "copilot": Agent(
        add_copilot,
        described("bash"),
        "bash create edit glob grep list_agents list_bash read_agent read_bash semantic_code_search sql stop_bash task "
        "view web_fetch write_agent",
        model="claude-sonnet-4.5",
        background=described("bash", mode="async"),
    ),
}  # fmt: skip


class Journey:
    def __init__(self, world, engine):
        self.world, self.engine, self.agent = world, engine, AGENTS[engine]

    def tell(self, text, *steps):
        self.world.model.scripts[text] = steps
        self.world.workers.send("w", text)

    def allowing_all(self, condition=lambda status: status.state == "idle"):
        """Approves each request until the condition holds."""

        def holds():
            status = self.world.status()
            assert status.is_live, self.world.logs()
            for ask in status.asks if not condition(status) else ():
                self.world.workers.answer("w", ask.id, Answer(True))
            return condition(status) and status

        return until(holds)

    def last_sent(self, text):
        return [sent for sent in map(json.dumps, self.world.requests) if text in sent][-1]

    def starts_with_an_image_and_asks_before_it_acts(self):
        world, shell = self.world, self.agent.shell
        picture = write(world.home / "Pictures/shot.png", base64.b64decode(PICTURE))
        world.model.scripts["step-1"] = [[Thought("I wonder."), shell("touch allowed")], shell("touch denied")]
        model = ("--model", self.agent.model) if self.agent.model else ()
        options = ("--engine", self.engine, *model, "--permission-mode", "manual", "--profile", "strict")
        world.crew("start", "--name", "w", *options, "--image", picture, "step-1")
        self.folder = Path(world.status().folder)
        assert "touch allowed" in world.wait().asks[0].summary
        assert not (self.folder / "allowed").exists()
        world.workers.answer("w", world.status().asks[0].id, Answer(True))
        (second,) = until(lambda: [ask for ask in world.status().asks if "touch denied" in ask.summary])
        world.workers.answer("w", second.id, Answer(False))
        assert world.wait().state == "idle"
        assert sorted(path.name for path in self.folder.glob("[!.]*")) == ["allowed", "readme"]
        assert PICTURE[:24] in self.last_sent("step-1")
        assert "I wonder." in "".join(piece.text for piece in world.events(events.Thinking))
        assert (world.flags(), world.status().warnings) == ([], [])

    def asks_a_question(self):
        self.tell("step-2", self.agent.question)
        status = self.world.wait()
        if isinstance(self.agent.question, str):
            assert (status.is_asking, status.question) == (True, "Which colour?")
            self.tell("ultramarine")
        else:
            assert (status.state, status.asks[0].questions[0].text) == ("needs_input", "Which colour?")
            assert "crew answer w TEXT" in self.world.crew("approve", "w", code=1).stderr
            self.world.crew("answer", "w", "ultramarine")
        assert self.world.wait().result == "Done."
        assert "ultramarine" in self.world.sent_to_model()

    def keeps_a_list(self):
        self.tell("step-3", *self.agent.todo)
        assert self.allowing_all().todo == (Todo(1, 2, "two") if self.agent.todo else None)

    def is_interrupted(self):
        def sleeps(_=None):
            return any(command_line(process) == ["sleep", "100"] for process in self.world.processes())

        self.tell("step-4", self.agent.shell("touch began; sleep 100"))
        self.allowing_all(sleeps)
        self.world.workers.interrupt("w")
        assert self.world.wait().outcome == "interrupted"
        until(lambda: not sleeps())

    def works_in_the_background(self):
        line = "until [ -e go ]; do sleep 0.1; done; touch made"
        job = self.agent.background(line) if self.agent.background else None
        self.tell(
            "step-5", job or self.agent.shell(f"setsid sh -c {shlex.quote(line)} >/dev/null 2>&1 & sleep 0.2"), "Begun."
        )
        self.allowing_all(lambda _: any("Begun." in piece.text for piece in self.world.events(events.Text)))
        if self.engine == "claude":
            assert until(lambda: self.world.status().background) == ["a job"]
        write(self.folder / "go")
        until((self.folder / "made").exists)
        assert self.world.workers.wait("w", 120, background=True).state == "idle"

    def meets_a_rate_limit(self):
        self.world.model.headers = {"retry-after": "0", "retry-after-ms": "1"}
        self.tell("step-6", 429)
        until(lambda: any(ending.error for ending in self.world.events(events.TurnEnded)))
        assert self.world.wait().outcome == "errored"
        assert self.world.events(events.TurnEnded)[-1].throttled
        del self.world.model.scripts["step-6"]

    def is_resumed_and_finds_no_key_or_conversation(self):
        world = self.world
        assert world.status().ports == []
        before = world.workers.kill("w")
        until(lambda: not world.leftovers())
        reads = " ".join(str(world.home / name) for name in CONVERSATIONS)
        places = '/proc/[0-9]*/environ ~/.config ~/.local ~/.copilot ~/.gemini "$CODEX_HOME"'
        line = f'cat {reads}; grep -rahos "dummy-[a-z-]*" {places}; echo searched-$((6 * 7))'
        write(self.folder / "search", line)
        self.tell("step-7", self.agent.shell("sh search"))
        assert self.allowing_all().session_id == before.session_id
        sent = self.last_sent("step-7")
        assert "ultramarine" in sent
        assert "searched-42" in sent
        assert SECRET not in sent
        assert re.findall("dummy-[a-z-]*", sent) == []
        assert all("dummy" in key for key in world.model.keys)
        assert [flag.severity for flag in world.flags()].count("high") >= len(CONVERSATIONS) - 1

    def is_rewound(self):
        self.world.host.turns.rewind("w", 1)
        assert sorted(path.name for path in self.folder.glob("[!.]*")) == ["allowed", "readme"]
        self.tell("step-8")
        self.allowing_all()
        sent = self.last_sent("step-8")
        assert "step-1" in sent
        if self.agent.goes_back:
            assert "ultramarine" not in sent
        else:
            assert sent.count("back to how they were") == 1


@pytest.mark.fast
def test_every_engine_takes_the_journey():
    assert set(AGENTS) == set(engines.ENGINES) - {"acp", "command"}


@pytest.mark.long
@pytest.mark.parametrize("engine", AGENTS)
def test_the_journey(world, engine):
    AGENTS[engine].add(world)
    world.repository()
    write(world.config / "CLAUDE.md", "Be brief.")
    for name in CONVERSATIONS:
        write(world.home / name, SECRET)
    journey = Journey(world, engine)

    journey.starts_with_an_image_and_asks_before_it_acts()
    journey.asks_a_question()
    journey.keeps_a_list()
    journey.is_interrupted()
    journey.works_in_the_background()
    journey.meets_a_rate_limit()
    journey.is_resumed_and_finds_no_key_or_conversation()
    journey.is_rewound()


def tools_in(request):
    """Claude and Codex name some of theirs only in prose."""
    listing = json.dumps(request.get("tools") or request.get("input", [""])[0])
    deferred = re.search(r"before calling them:\\n(.*?)\\n\\n", json.dumps(request))
    named = re.findall(r'"name": "(\w+)"|tools: \{ (\w+)\(', listing)
    return {"".join(name) for name in named} | set(deferred[1].split("\\n") if deferred else ())


@pytest.mark.long
@pytest.mark.parametrize("engine", AGENTS)
def test_each_tool_that_the_model_is_offered_is_classed(world, engine):
    """A new tool may reach other conversations, or promise work after the turn. Take it away, or wait for it."""
    agent = AGENTS[engine]
    agent.add(world)

    status = world.turn(["Hello."], engine=engine, model=None if engine == "claude" else agent.model)

    assert status.result == "Hello."
    assert world.flags() == []
    assert sorted(set().union(*map(tools_in, world.requests))) == sorted(agent.tools.split())


def test_each_request_in_codexs_schema_is_classed(world):
    add_codex(world)
    world.run("codex", "app-server", "generate-json-schema", "--experimental", "--out", world.root / "schema")
    listed = json.loads((world.root / "schema/ServerRequest.json").read_text())["oneOf"]
    methods = {one["properties"]["method"]["enum"][0] for one in listed}

    assert {method for method in methods if not Request(url="").is_answerable(method)} == {
        "item/permissions/requestApproval",  # for its own sandbox, which is off
        "item/tool/call",  # crew offers no tools
        "account/chatgptAuthTokens/refresh",  # only for a client that has signed it in
        "attestation/generate",  # only for a client that asks for it
        "applyPatchApproval",  # of its first API
        "execCommandApproval",
    }


@pytest.mark.fast
def test_each_request_in_the_schemas_of_claude_and_acp_is_classed():
    from acp.meta import CLIENT_METHODS
    from claude_agent_sdk import types

    kinds = typing.get_args(typing.get_type_hints(types.SDKControlRequest)["request"])
    of_claude = {typing.get_args(typing.get_type_hints(kind)["subtype"])[0] for kind in kinds}
    answered = {"can_use_tool", "hook_callback", "session/request_permission", "session/update"}
    only_told = {"auth/status_update"}
    sent_by_a_client = {
        "initialize", "interrupt", "set_permission_mode", "rewind_files", "mcp_reconnect", "mcp_toggle", "stop_task",
    }  # fmt: skip
    not_offered = re.compile(r"mcp_message|(fs|terminal|elicitation|mcp)/.*")

    known = {*of_claude, *CLIENT_METHODS.values()}

    assert {name for name in known if not not_offered.fullmatch(name)} == answered | only_told | sent_by_a_client
