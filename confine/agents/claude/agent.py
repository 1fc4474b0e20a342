import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec import structs

from confine.agents import hook_code
from confine.agents.base import Agent, Audit, Copying, Follower, Setting
from confine.agents.claude import bare, config_folder, environment, plugins, rules, settings
from confine.agents.claude.account import Account, Servers, servers_of_user
from confine.agents.claude.config_folder import ConfigFolder
from confine.agents.claude.lines import UNASKED
from confine.agents.claude.ownership import ConversationAudit, Ownership
from confine.agents.claude.rules import Routine
from confine.agents.claude.sign_in import Keys, SignIn, is_claude
from confine.agents.claude.transcript import describe, has_conversation, messages_held, project_folder, size_at
from confine.agents.mcp_servers import hosts_in, offered
from confine.agents.protocol import Emit, Protocol
from confine.model.denial import Denial
from confine.model.events import Message
from confine.model.paths import within
from confine.model.profile import Profile, Rule
from confine.model.profile_spec import ProfileSpec
from confine.model.shown import SlashCommand
from confine.policy import conversations
from confine.policy.conversations import Session, new_session_id
from confine.policy.given.environment import matches, passed_on
from confine.policy.given.environment import warnings as variable_warnings
from confine.policy.needs import AgentNeeds
from confine.policy.places import Places

# The first two would reach the lead, and the next two would move the transcript into another project's folder. The
# last starts agents in the user's account at claude.ai, which have all of the user's connectors.
_REMOVED_TOOLS = "SendMessage,ListAgents,EnterWorktree,ExitWorktree,RemoteTrigger"
# These promise a later turn, which would never come, since a worker's process may be ended once it rests.
_REMOVED_TOOLS += ",ScheduleWakeup,CronCreate,CronDelete,CronList"
_TURN_OFF_ITS_SANDBOX = """Put {"sandbox": {"enabled": false}} in the project's .claude/settings.local.json"""
_HEADLESS = (*bare.HEADLESS, "--include-partial-messages", "--include-hook-events", "--permission-prompt-tool", "stdio")
_BEFORE_COMMANDS = "before-commands.sh"


class ClaudeAgent(Agent):
    program = "claude"
    install_fix = "Install Claude Code (npm install -g @anthropic-ai/claude-code), or add it to PATH."

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._session = _choose_session(setting)
        conversations.check_config(setting.places, self._session)
        self._earlier = self._session
        """Where its conversation so far is. That is another session if the user has carried it on outside crew."""
        self._ownership = Ownership(setting.places, self._session, setting.private)
        self._own_part = self._ownership.own_part()
        if self._own_part is not None:
            self._session = Session(new_session_id(), self._earlier.project)
        self.session_id = self._session.id
        self.prepared_folders = self._session.prepared_folders
        self._users_folder = setting.spec.users_folder(setting.folder)
        self._account = Account(setting.places, self._users_folder)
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
        return rules.guard_rules(places, folder)

    @classmethod
    def describe(cls, places: Places, path: str, whose: Callable[[str], str]) -> str | None:
        return describe(places, path, whose)

    @classmethod
    def slash_commands(cls, places: Places, folder: str) -> Iterable[SlashCommand]:
        return plugins.slash_commands(places, folder)

    @classmethod
    def mcp_servers(cls, places: Places, folder: str, command: str) -> Iterable[str]:
        return offered(servers_of_user(Account(places, folder), plugins.enabled(places, folder)))

    @classmethod
    def copy_conversation(cls, copying: Copying) -> str | None:
        places, said = copying.places, copying.said
        old = Session(said.session_id, project_folder(places, copying.source.folder))
        new = Session(new_session_id(), project_folder(places, copying.target.folder))
        conversations.check_config(places, new)
        ownership = Ownership(places, old, copying.source.private)
        size = size_at(old, said.until, ownership.own_part())
        if not has_conversation(old, size):
            return None
        config_folder.make_session_folders(places, new)
        ownership.copy_own_part(size, new, said.until)
        return new.id

    def needs(self, profile_spec: ProfileSpec) -> AgentNeeds:
        setting, places, folder = self.setting, self.setting.places, self._users_folder
        installed = list(plugins.enabled(places, folder))
        self._keys = Keys(setting, profile_spec, folder, self._account.console_key)
        self._sign_in = SignIn(setting, profile_spec, runs_claude=self._runs_claude)
        self._servers = Servers(self._account, installed, profile_spec, folder, is_driven=self._is_driven)
        from_settings = environment.set_by(settings.of_user(places)) | environment.left_out_of_checkout(setting)
        env = {**places.env, **from_settings}
        passes = environment.passed(env, from_settings, signs_in=self._sign_in.is_given)
        sets = self._variables(profile_spec, env)
        as_they_are = passed_on(from_settings, profile_spec, passes).items() & from_settings.items()
        self._config = ConfigFolder(
            setting,
            self._servers,
            installed,
            variables={name for name, _ in as_they_are} - sets.keys(),
            signs_in=self._sign_in.is_given,
            imports_approved=self._account.imports_approved,
        )
        self.scripts = [*self._config.outside, *environment.files_named(env, {*passes} - sets.keys())]
        may_nest = self._is_driven or setting.held.nests
        nests = may_nest and settings.uses_own_sandbox(settings.in_force(places, folder))
        hooks = [*(found.get("hooks") for found in settings.of_user(places)), *(plugin.hooks for plugin in installed)]
        needs = AgentNeeds(
            rules=(*self._config.rules(self._session), *self._sign_in.rules()),
            links=tuple(self._config.links()),
            passes=passes,
            from_settings=from_settings,
            sets=sets,
            redirects={"CLAUDE_CODE_TMPDIR": "/tmp", "CLAUDE_CONFIG_DIR": places.config},
            hosts=environment.provider_hosts(env),
            named_hosts=hosts_in([self._servers.given, *hook_code.urls(hooks)], env | profile_spec.env),
            nests=_TURN_OFF_ITS_SANDBOX if nests else "",
            keychain=self._sign_in.is_given,
            key=self._keys.kept,
        )
        used = self._config.references.variables if self._runs_claude else ()
        told = needs if self._runs_claude else structs.replace(needs, from_settings={})
        self._about_variables = list(variable_warnings(places.env, profile_spec, told, used))
        return needs

    def _variables(self, profile_spec: ProfileSpec, env: Mapping[str, str]) -> dict[str, str]:
        """Those that crew sets, whatever the user's are."""
        has_key = bool(self._keys.variables)
        secrets = [
            name for name in environment.secrets(env) if name in env and not matches(name, profile_spec.pass_env)
        ]
        self._before_commands = self._sign_in.before_commands(secrets, has_key=has_key)
        variables = environment.fixed(profile_spec) | self._keys.variables | self._servers.variables
        variables |= self._sign_in.variables(has_key=has_key, is_relayed=self._keys.relays_anthropic)
        if self._before_commands:
            variables["CLAUDE_ENV_FILE"] = f"{rules.own_config(self.setting)}/{_BEFORE_COMMANDS}"
        return variables | (settings.INTERFACE_VARIABLES if self.setting.attached else {})

    def warnings(self, profile: Profile, env: Mapping[str, str]) -> Iterator[str]:
        def is_hidden(path: str) -> bool:
            return profile.decide(os.path.realpath(path)).access.hides

        if self._own_part is not None:
            yield (
                f"Session {self._earlier.id} was carried on outside crew, and stays yours. The worker goes on in a "
                "copy from before that, so tell it whatever it should know."
            )
        yield from self._about_variables
        if not self._is_driven:
            return
        references, checkout = self._config.references, self.setting.spec.checkout
        for path in sorted(filter(is_hidden, references.code.named | references.documents | references.of_project)):
            if not (checkout and within(path, checkout.repository)):  # the checkout has its own
                fix = "List it under readable in a profile." if profile.can_open(path) else "Keep it somewhere else."
                yield f"Claude's settings name {path}, which is closed to workers, so it does not run or load. {fix}"
        yield from (problem.with_fix for problem in environment.closed_sign_ins(self.setting.places, is_hidden))
        yield from self._keys.warnings()
        yield from self._servers.warnings()

    def command(self, budget: float | None) -> list[str]:
        program, *arguments = super().command(budget)
        denied = self._sign_in.denied_tools()
        # In this form the option takes one value, so it can stand before whatever a person has typed.
        return [program, *([f"--disallowedTools={','.join(denied)}"] if denied else []), *arguments]

    def argv(self, budget: float | None) -> list[str]:
        spec, session = self.setting.spec, self._session
        mode = spec.permission_mode or UNASKED
        extra = self._servers.settings() | ({"permissions": {"allow": spec.granted}} if spec.granted else {})
        if self._keys.over_settings:
            extra["env"] = self._keys.over_settings
        if spec.checkout and not settings.makes_worktrees(self.setting.places, self.setting.folder):
            extra["hooks"] = extra.get("hooks", {}) | settings.WORKTREE_HOOK
        if self.setting.attached:
            of_interface = settings.for_interface(spec.name, session.id)
            extra |= of_interface | {"hooks": extra.get("hooks", {}) | of_interface["hooks"]}
        limit = ["--max-budget-usd", f"{max(budget, 1e-6):.6f}"] if budget is not None else []
        return [
            "claude", *([] if self.setting.attached else [*_HEADLESS, *limit]),
            "--permission-mode", mode, *(["--allow-dangerously-skip-permissions"] if mode == "plan" else []),
            "--disallowedTools", _REMOVED_TOOLS, "--append-system-prompt", self.about_sandbox,
            "--resume" if has_conversation(self._earlier, self._own_part) else "--session-id", session.id,
            *([f"--model={spec.model}"] if spec.model else []),
            *(["--settings", json.dumps(extra)] if extra else []),
        ]  # fmt: skip

    def prepare(self, profile: Profile) -> list[str]:
        places = self.setting.places
        account = self._account.copy_for(self.setting.folder, self._servers.given, self._servers.turned_off)
        if self.setting.attached:
            users_key = environment.as_claude_sees(places).get("ANTHROPIC_API_KEY")
            account = Account.past_first_run(account, self._keys.variables.get("ANTHROPIC_API_KEY") or users_key)
        self._config.populate(profile, account)
        config_folder.put_in_config(places, profile, f"{places.config}/{_BEFORE_COMMANDS}", self._before_commands)
        made = config_folder.make_session_folders(places, self._session)
        if self._own_part:
            self._ownership.copy_own_part(self._own_part, self._session)
        if self._is_driven:
            config_folder.set_empty_transcript_aside(self._session, self.setting.private)
        return made

    def protocol(self, emit: Emit, session_id: str | None, inbox: Sequence[Message]) -> Protocol:
        from confine.agents.claude.protocol import ClaudeProtocol  # asyncio
        from confine.agents.claude.todo import TodoReporter

        emit = TodoReporter(emit, f"{self.setting.private}/config/tasks/{self._session.id}").emit
        remembered = messages_held(self._earlier, {message.id for message in inbox}, self._own_part)
        return ClaudeProtocol(emit, self._session.id, remembered, plans=self.setting.spec.permission_mode == "plan")

    def follower(self) -> Follower:
        from confine.agents.claude.follower import TranscriptFollower

        return TranscriptFollower(self._session)

    def is_routine(self, denial: Denial) -> bool:
        return self._routine.covers(denial)

    def audit(self) -> Audit:
        ownership = Ownership(self.setting.places, self._session, self.setting.private)
        ownership.begin(tells_turns=self._is_driven and not self.setting.attached)
        return ConversationAudit(self.setting.places, self._session, ownership)


def _choose_session(setting: Setting) -> Session:
    spec = setting.spec
    # The conversation will be the checkout's, whose path is not known yet.
    project = project_folder(setting.places, "/" if spec.awaits_checkout else setting.folder)
    session_id = new_session_id() if spec.session_id is None else spec.session_id.lower()
    conversations.check_session_id(session_id)
    if spec.session_id is not None and not spec.launched:
        conversations.check_session_is_new(setting.places, session_id)
    return Session(session_id, project)
