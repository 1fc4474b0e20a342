from collections.abc import Callable, Iterable, Sequence

from confine.agents.base import Agent, Audit, Capabilities, Setting
from confine.agents.claude import environment, prepare, project, rules, settings
from confine.agents.claude.audit import ConversationAudit
from confine.agents.claude.describe import describe
from confine.agents.claude.routine import Routine
from confine.agents.claude.transcript import has_conversation, messages_held
from confine.agents.protocol import Emit, Protocol
from confine.model.denial import Denial
from confine.model.events import Message
from confine.model.profile import Profile, Rule
from confine.model.shape import Shape
from confine.policy import refusals
from confine.policy.needs import AgentNeeds
from confine.policy.places import Places
from confine.policy.session import Session, new_session_id

# The first two would reach the lead. The last two would move the transcript into another project's folder.
_REMOVED_TOOLS = "SendMessage,ListAgents,EnterWorktree,ExitWorktree"


class ClaudeAgent(Agent):
    capabilities = Capabilities(converses=True, resume=True, clear=True, approvals=True, cost=True, attach=True)
    program = "claude"
    install_fix = "Install Claude Code (npm install -g @anthropic-ai/claude-code), or add it to PATH."

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._session = _choose_session(setting)
        refusals.check_config(setting.places, self._session)
        self.session_id = self._session.id
        self.prepared_folders = self._session.prepared_folders
        self._routine = Routine(setting.places, self._session)

    @classmethod
    def closed(cls, places: Places) -> Iterable[Rule]:
        return rules.closed_to_all(places)

    @classmethod
    def guards(cls, places: Places, folder: str) -> Iterable[Rule]:
        return project.guard_rules(places, folder)

    @classmethod
    def describe(cls, places: Places, path: str, whose: Callable[[str], str]) -> str | None:
        return describe(places, path, whose)

    def needs(self, shape: Shape) -> AgentNeeds:
        places = self.setting.places
        return AgentNeeds(
            rules=tuple(rules.own(places, self._session, self.setting.private)),
            links=tuple(rules.linked_settings(places)),
            passes=environment.passed(places.env),
            sets=environment.fixed(shape),
            redirects={"CLAUDE_CODE_TMPDIR": "/tmp"},
            hosts=environment.provider_hosts(places.env),
            nests=settings.uses_own_sandbox(
                settings.in_force(places, self.setting.spec.users_folder(self.setting.folder))
            ),
            keychain=True,
        )

    def argv(self, budget: float | None) -> list[str]:
        spec, session = self.setting.spec, self._session
        return [
            "claude", "-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose",
            "--include-partial-messages", "--permission-prompt-tool", "stdio",
            "--permission-mode", spec.permission_mode or "bypassPermissions",
            "--disallowedTools", _REMOVED_TOOLS,
            "--resume" if has_conversation(session) else "--session-id", session.id,
            *([f"--model={spec.model}"] if spec.model else []),
            *(["--max-budget-usd", f"{max(budget, 1e-6):.6f}"] if budget is not None else []),
        ]  # fmt: skip

    def prepare(self, profile: Profile) -> list[str]:
        prepare.make_private_state(self.setting.places, profile, self.setting.folder)
        if self.capabilities.converses and not self.setting.spec.argv:
            prepare.set_empty_transcript_aside(self._session, self.setting.private)
        return prepare.make_session_folders(self.setting.places, self._session)

    def protocol(self, emit: Emit, session_id: str | None, inbox: Sequence[Message]) -> Protocol:
        from confine.agents.claude.protocol import ClaudeProtocol  # asyncio

        remembered = messages_held(self._session, {message.id for message in inbox})
        return ClaudeProtocol(emit, self._session.id, remembered)

    def is_routine(self, denial: Denial) -> bool:
        return self._routine.covers(denial)

    def audit(self) -> Audit:
        return ConversationAudit(self.setting.places, self._session)


def _choose_session(setting: Setting) -> Session:
    spec = setting.spec
    if not spec.awaits_checkout:
        refusals.check_folder_name(setting.folder)
    session_id = new_session_id() if spec.session_id is None else spec.session_id.lower()
    refusals.check_session_id(session_id)
    if spec.session_id is not None and not spec.launched:
        refusals.check_session_is_new(setting.places, session_id)
    return Session.of(setting.places, setting.folder, session_id)
