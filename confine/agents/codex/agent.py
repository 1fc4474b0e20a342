import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import urlencode

from msgspec import structs

from confine.agents import certificates, hook_code, mcp_servers
from confine.agents.base import Agent, Copying, Follower, Setting
from confine.agents.codex import home, rollout, sign_in
from confine.agents.protocol import Emit, Protocol
from confine.agents.reading import table
from confine.model import credentials
from confine.model.credentials import KeptKey
from confine.model.denial import Denial
from confine.model.events import Message
from confine.model.profile import Profile, Rule
from confine.model.profile_spec import ProfileSpec
from confine.policy import hosts
from confine.policy.given import environment
from confine.policy.needs import AgentNeeds
from confine.policy.places import Places

_CERTIFICATES = ("CODEX_CA_CERTIFICATE", "SSL_CERT_FILE")
_PASSED = (*_CERTIFICATES, "CODEX_OSS_BASE_URL", "CODEX_OSS_PORT", "OPENAI_ORGANIZATION", "OPENAI_PROJECT")
_RENEWAL = "auth.openai.com:443"
"""When the service turns a ChatGPT sign-in down, Codex tries to renew it here. It has only a stand-in to try."""
_TIPS = "raw.githubusercontent.com:443"
"""Its interface fetches announcements from here, and no setting stops that."""


class CodexAgent(Agent):
    program = "codex"
    install_fix = "Install Codex (npm install -g @openai/codex), or add it to PATH."

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._users_config = home.read_config(setting.places)
        self._home = home.backing(setting.private)

    @classmethod
    def closed(cls, places: Places, folder: str) -> Iterable[Rule]:
        return home.closed_to_all(places)

    @classmethod
    def guards(cls, places: Places, folder: str) -> Iterable[Rule]:
        return home.guard_rules(folder)

    @classmethod
    def mcp_servers(cls, places: Places, folder: str, command: str) -> Iterable[str]:
        return mcp_servers.offered(table(home.read_config(places), "mcp_servers"))

    @classmethod
    def copy_conversation(cls, copying: Copying) -> str | None:
        homes = (home.backing(each.private) for each in (copying.source, copying.target))
        return rollout.copy_until(copying, *homes)

    def needs(self, profile_spec: ProfileSpec) -> AgentNeeds:
        places, users = self.setting.places, self._users_config
        dotenv = home.dotenv(places)
        env = {**places.env, **dotenv, **profile_spec.env}
        self._sign_in = found = sign_in.find(home.of_user(places), users, env) if self.setting.signs_in else None
        provider = found.provider if found else sign_in.chosen_provider(users)[1]
        # Its databases hold full paths, and without mounts the home has another name. It rebuilds them as needed.
        databases = home.of_worker(places) + ("" if self.setting.held.private_names else "/without-mounts")
        own_home = {"CODEX_HOME": home.of_worker(places), "CODEX_SQLITE_HOME": databases}
        key, variables = None, dict[str, str]()
        if found:
            key, variables = certificates.trust(self.setting, _kept(found, env), env, _CERTIFICATES[0])
            variables |= {} if found.stored else {home.STAND_IN: found.stand_in}
        reached = _RENEWAL if found and found.is_chatgpt else hosts.normalise(str(provider.get("base_url", "")))
        self._config = home.config_for(users, found, self.setting.folder, profile_spec, env)
        self._hooks = home.Hooks(self.setting, users, self._config)
        self._config["hooks"] = self._hooks.config
        self.scripts = self._hooks.outside
        self._config["approval_policy"] = "on-request" if self.setting.asks else "never"
        self._config["developer_instructions"] = f"{users.get('developer_instructions', '')}\n\n{self.about_sandbox}"
        if self.setting.spec.model:
            self._config["model"] = self.setting.spec.model
        needs = AgentNeeds(
            rules=(*home.own_rules(places, self.setting.private), *self._hooks.rules()),
            links=tuple(home.links(places)),
            passes=(*_PASSED, *(() if found else map(str, table(provider, "env_http_headers").values()))),
            from_settings=dotenv,
            sets=own_home | variables,
            redirects=own_home,
            hosts=(reached,) if reached else (),
            named_hosts=mcp_servers.hosts_in(self._config["mcp_servers"], env),
            key=key,
        )
        kept = sign_in.variables(users)
        others = {name: value for name, value in dotenv.items() if name not in kept}
        told = structs.replace(needs, from_settings=others | home.variables_set(users))
        self._warnings = [
            *environment.warnings(places.env, profile_spec, told, self._hooks.variables),
            *mcp_servers.warnings(profile_spec.mcp_servers, mcp_servers.offered(table(users, "mcp_servers"))),
        ]
        return needs

    def argv(self, budget: float | None) -> list[str]:
        if not self.setting.attached:
            return ["codex", "app-server"]
        thread = self.setting.latest_session
        if not (thread and rollout.exists(self._home, thread)):
            return ["codex", "--no-daemon"]
        # The thread may have been saved under a provider that the config no longer has.
        provider = f"model_provider={json.dumps(self._config['model_provider'])}"
        return ["codex", "resume", thread, "--no-daemon", "-c", provider]

    def warnings(self, profile: Profile, env: Mapping[str, str]) -> Iterator[str]:
        spec = self.setting.spec
        if spec.caps.cost_usd or (spec.crew and spec.crew.caps.cost_usd):
            yield "Codex reports tokens and no dollars, so no cost cap counts this worker. Its other caps hold."
        if spec.permission_mode == "plan":
            yield "Codex has no plan mode here, so it asks before it acts. Profile read-only keeps it from writing."
        yield from self._warnings

    def prepare(self, profile: Profile) -> list[str]:
        home.populate(self.setting.places, self.setting.private, self._config, self._sign_in)
        hook_code.make_private_logs(profile.rules)
        return []

    def protocol(self, emit: Emit, session_id: str | None, inbox: Sequence[Message]) -> Protocol:
        from confine.agents.codex.protocol import CodexProtocol  # asyncio

        thread = session_id if session_id and rollout.exists(self._home, session_id) else None
        held = rollout.messages_held(self._home, thread, {message.id for message in inbox}) if thread else frozenset()
        options = {"cwd": self.setting.folder, "approvalPolicy": "untrusted" if self.setting.asks else "never"}
        options |= {"sandbox": "danger-full-access", "modelProvider": self._config["model_provider"]}
        return CodexProtocol(
            emit, options, thread, held, edits_freely=self.setting.spec.permission_mode == "acceptEdits"
        )

    def follower(self) -> Follower:
        from confine.agents.codex.rollout import RolloutFollower

        return RolloutFollower(self._home, self.setting.latest_session)

    def is_routine(self, denial: Denial) -> bool:
        is_another_program = not denial.actor.name.startswith(("codex", "unknown"))
        return self.setting.attached and denial.path == _TIPS and not is_another_program


def _kept(found: sign_in.SignIn, env: Mapping[str, str]) -> KeptKey:
    provider = found.provider
    url, query = provider["base_url"], urlencode(table(provider, "query_params"))
    return KeptKey(
        url=url + (("&" if "?" in url else "?") + query if query else ""),
        other_urls=found.other_urls,
        headers=found.headers(env),
        header_stand_in=found.header_stand_in,
        secrets={found.stand_in: found.secret},
        proxies=credentials.proxies_in(env),
        authorities=tuple(filter(None, map(env.get, _CERTIFICATES))),
    )
