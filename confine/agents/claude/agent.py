import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from confine.agents.base import Agent, Audit, Capabilities, Follower, Setting
from confine.agents.claude import environment, interface, prepare, project, rules, settings
from confine.agents.claude.account import Account, without_keys
from confine.agents.claude.audit import ConversationAudit
from confine.agents.claude.describe import describe
from confine.agents.claude.keys import Keys
from confine.agents.claude.naming import project_folder
from confine.agents.claude.permissions import UNASKED
from confine.agents.claude.references import References
from confine.agents.claude.routine import Routine
from confine.agents.claude.sign_in import SignIn, is_claude
from confine.agents.claude.transcript import has_conversation, messages_held
from confine.agents.protocol import Emit, Protocol
from confine.model.denial import Denial
from confine.model.events import Message
from confine.model.profile import Profile, Rule
from confine.model.shape import Shape
from confine.model.slash_command import SlashCommand
from confine.policy import refusals
from confine.policy.needs import AgentNeeds
from confine.policy.places import Places
from confine.policy.session import Session, new_session_id

# The first two would reach the lead. The last two would move the transcript into another project's folder.
_REMOVED_TOOLS = "SendMessage,ListAgents,EnterWorktree,ExitWorktree"
_TURN_OFF_ITS_SANDBOX = """Put {"sandbox": {"enabled": false}} in the project's .claude/settings.local.json"""
_HEADLESS = (
    "-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose",
    "--include-partial-messages", "--permission-prompt-tool", "stdio",
)  # fmt: skip
_SET_BY_ITSELF = ("PWD", "OLDPWD", "TMPDIR", "_", "SHLVL")


class ClaudeAgent(Agent):
    capabilities = Capabilities(
        converses=True, resume=True, clear=True, approvals=True, cost=True, models=True, attach=True
    )
    program = "claude"
    install_fix = "Install Claude Code (npm install -g @anthropic-ai/claude-code), or add it to PATH."

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._session = _choose_session(setting)
        refusals.check_config(setting.places, self._session)
        self.session_id = self._session.id
        self.prepared_folders = self._session.prepared_folders
        self._users_folder = setting.spec.users_folder(setting.folder)
        self._account = Account(setting.places, self._users_folder)
        self._references = References(setting.places, self._users_folder, self._account.servers)
        self.scripts = sorted(self._references.of_user)
        self._routine = Routine(setting.places, self._session, attached=setting.attached)
        argv = setting.spec.argv
        self._is_driven = self.capabilities.converses and not argv
        """Whether crew writes Claude's command line, and talks to it."""
        self._runs_claude = is_claude(argv[0], setting) if argv else self._is_driven

    @classmethod
    def closed(cls, places: Places, folder: str) -> Iterable[Rule]:
        return rules.closed_to_all(places, folder)

    @classmethod
    def guards(cls, places: Places, folder: str) -> Iterable[Rule]:
        return project.guard_rules(places, folder)

    @classmethod
    def describe(cls, places: Places, path: str, whose: Callable[[str], str]) -> str | None:
        return describe(places, path, whose)

    @classmethod
    def slash_commands(cls, places: Places, folder: str) -> Iterable[SlashCommand]:
        from confine.agents.claude import slash_commands

        return slash_commands.find(places, folder)

    def needs(self, shape: Shape) -> AgentNeeds:
        places = self.setting.places
        own = (*rules.own(places, self._session, self.setting.private), *rules.referred_to(places, self._references))
        env = environment.as_claude_sees(places)
        held = self.setting.held
        self._keys = Keys(self.setting, shape, self._users_folder)
        self._sign_in = SignIn(self.setting, shape, runs_claude=self._runs_claude)
        may_nest = self._is_driven or held.nests
        nests = may_nest and settings.uses_own_sandbox(settings.in_force(places, self._users_folder))
        return AgentNeeds(
            rules=(*own, *self._sign_in.rules()),
            links=tuple(rules.linked_settings(places, own)),
            passes=environment.passed(env),
            sets=environment.fixed(shape)
            | self._keys.variables
            | (interface.VARIABLES if self.setting.attached else {})
            | self._sign_in.variables(has_key=bool(self._keys.variables)),
            redirects={"CLAUDE_CODE_TMPDIR": "/tmp", "CLAUDE_CONFIG_DIR": places.config},
            hosts=environment.provider_hosts(env),
            nests=_TURN_OFF_ITS_SANDBOX if nests else "",
            keychain=self._sign_in.is_given,
            key=self._keys.kept,
        )

    def warnings(self, profile: Profile, env: Mapping[str, str]) -> Iterator[str]:
        def is_hidden(path: str) -> bool:
            return profile.decide(os.path.realpath(path)).access.hides

        places, references = self.setting.places, self._references
        if not self._is_driven:
            return
        missing = sorted(name for name in references.variables_used() if name in places.env and name not in env)
        names = [name for name in missing if name not in _SET_BY_ITSELF and not name.startswith("CLAUDE")]
        if names:
            fix = f"To pass it on, put this in a profile: pass_env = {json.dumps(names)}"
            yield f"Claude's hooks or MCP servers use {', '.join(names)}, which workers don't get. {fix}"
        for path in sorted(filter(is_hidden, references.files_needed())):
            fix = "List it under readable in a profile." if profile.can_open(path) else "Keep it somewhere else."
            yield f"Claude's settings name {path}, which is closed to workers, so it does not run or load. {fix}"
        for path in sorted(filter(is_hidden, references.withheld)):
            fix = f"If the hook must read it, keep it in {places.config}/hooks."
            yield f"A hook names {path} and also writes files, so workers start without it. {fix}"
        yield from environment.closed_sign_ins(places, is_hidden)
        yield from self._keys.warnings()

    def command(self, budget: float | None) -> list[str]:
        program, *arguments = super().command(budget)
        denied = self._sign_in.denied_tools()
        # In this form the option takes one value, so it can stand before whatever a person has typed.
        return [program, *([f"--disallowedTools={','.join(denied)}"] if denied else []), *arguments]

    def argv(self, budget: float | None) -> list[str]:
        spec, session = self.setting.spec, self._session
        mode = spec.permission_mode or UNASKED
        extra: settings.Json = {"permissions": {"allow": spec.granted}} if spec.granted else {}
        if self._keys.over_settings:
            extra["env"] = self._keys.over_settings
        if self.setting.attached:
            extra |= interface.settings_for(spec.name, session.id)
        limit = ["--max-budget-usd", f"{max(budget, 1e-6):.6f}"] if budget is not None else []
        return [
            "claude", *([] if self.setting.attached else [*_HEADLESS, *limit]),
            "--permission-mode", mode, *(["--allow-dangerously-skip-permissions"] if mode == "plan" else []),
            "--disallowedTools", _REMOVED_TOOLS, "--append-system-prompt", self.about_sandbox,
            "--resume" if has_conversation(session) else "--session-id", session.id,
            *([f"--model={spec.model}"] if spec.model else []),
            *(["--settings", json.dumps(extra)] if extra else []),
        ]  # fmt: skip

    def prepare(self, profile: Profile) -> list[str]:
        account, named = (
            self._account.copy_for(self.setting.folder),
            self._references.named | self._references.documents,
        )
        stand_in = self._keys.variables.get("ANTHROPIC_API_KEY")
        if stand_in:
            account = without_keys(account)
        if self.setting.attached:
            key = stand_in or environment.as_claude_sees(self.setting.places).get("ANTHROPIC_API_KEY")
            account = self._account.past_first_run(account, self.setting.folder, key)
        prepare.make_private_state(self.setting.places, profile, account, named)
        if not self.setting.held.private_names:
            prepare.put_account_in_config(self.setting.places, profile, account)
        if self._is_driven:
            prepare.set_empty_transcript_aside(self._session, self.setting.private)
        return prepare.make_session_folders(self.setting.places, self._session)

    def protocol(self, emit: Emit, session_id: str | None, inbox: Sequence[Message]) -> Protocol:
        from confine.agents.claude.protocol import ClaudeProtocol  # asyncio

        remembered = messages_held(self._session, {message.id for message in inbox})
        return ClaudeProtocol(emit, self._session.id, remembered, plans=self.setting.spec.permission_mode == "plan")

    def follower(self) -> Follower:
        from confine.agents.claude.follower import TranscriptFollower

        return TranscriptFollower(self._session)

    def is_routine(self, denial: Denial) -> bool:
        return self._routine.covers(denial)

    def audit(self) -> Audit:
        return ConversationAudit(self.setting.places, self._session)


def _choose_session(setting: Setting) -> Session:
    spec = setting.spec
    # The conversation will be the checkout's, whose path is not known yet.
    project = project_folder(setting.places, "/" if spec.awaits_checkout else setting.folder)
    session_id = new_session_id() if spec.session_id is None else spec.session_id.lower()
    refusals.check_session_id(session_id)
    if spec.session_id is not None and not spec.launched:
        refusals.check_session_is_new(setting.places, session_id)
    return Session(session_id, project)
