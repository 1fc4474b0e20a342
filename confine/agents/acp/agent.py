from collections.abc import Iterable, Sequence

from confine.agents.acp import identity, state
from confine.agents.base import Agent, Capabilities, Setting
from confine.agents.protocol import Emit, Protocol
from confine.model.events import Message
from confine.model.profile import Profile, Rule
from confine.model.shape import Shape
from confine.policy import hosts, refusals
from confine.policy.needs import AgentNeeds
from confine.policy.places import Places

_VARIABLES = ("GEMINI_*", "GOOGLE_*", "OPENAI_*", "QWEN_*", "DASHSCOPE_*", "OPENCODE_*", "OPENROUTER_*")
_PROVIDER = ("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com")


class AcpAgent(Agent):
    capabilities = Capabilities(converses=True, resume=True, clear=True, approvals=True, cost=True)

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        path = setting.places.env.get("PATH")
        self._words = list(setting.spec.argv) or identity.split(setting.spec.agent)
        identity.check_command(self._words, path)
        refusals.check_config(setting.places)
        self.scripts = [word for word in self._words[1:] if word.startswith("/")]
        program = identity.program_of(self._words)
        self._folders = state.own_folders(program, identity.real_path(program, path))

    @classmethod
    def closed(cls, places: Places, folder: str) -> Iterable[Rule]:
        return state.closed_to_all(places)

    def needs(self, shape: Shape) -> AgentNeeds:
        places, private = self.setting.places, self.setting.private
        return AgentNeeds(
            rules=tuple(state.own_rule(places, private, folder) for folder in self._folders),
            passes=_VARIABLES,
            redirects={"GEMINI_CLI_HOME": f"{private}/agent"},
            hosts=(*_PROVIDER, *hosts.named_by(places.env, "GOOGLE_", "GEMINI_", "OPENAI_")),
        )

    def argv(self, budget: float | None) -> list[str]:
        return self._words

    def prepare(self, profile: Profile) -> list[str]:
        for folder in self._folders:
            state.copy_settings(self.setting.places, self.setting.private, folder)
        return []

    def protocol(self, emit: Emit, session_id: str | None, inbox: Sequence[Message]) -> Protocol:
        from confine.agents.acp.protocol import AcpProtocol  # the SDK takes a second to load

        asks = self.setting.spec.permission_mode not in (None, "bypassPermissions")
        heard = frozenset(message.id for message in inbox if message.heard)
        return AcpProtocol(emit, self.setting.folder, asks=asks, session_id=session_id, heard=heard)
