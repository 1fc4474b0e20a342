import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from confine import files
from confine.agents import hook_code, instructions, mcp_servers
from confine.agents.acp import gemini, identity, state
from confine.agents.base import Agent, Capabilities, Setting
from confine.agents.protocol import Emit, Protocol
from confine.agents.reading import Json
from confine.model.events import Message
from confine.model.paths import within
from confine.model.profile import Access, Profile, Rule
from confine.model.profile_spec import ProfileSpec
from confine.policy import hosts
from confine.policy.given import environment
from confine.policy.needs import AgentNeeds
from confine.policy.places import Places

_PROVIDER = ("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com")


class AcpAgent(Agent):
    capabilities = Capabilities(converses=True, clear=True, counted_in="tokens")

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        path = setting.places.env.get("PATH")
        self._words = list(setting.spec.argv) or identity.split(setting.spec.agent)
        identity.check_command(self._words, path)
        self.scripts = [word for word in self._words[1:] if word.startswith("/")]
        self._known = _recognise(setting.places, self._words)
        self._folders = {state.real_folder(setting.places, folder): folder for folder in self._known.folders}

    @classmethod
    def closed(cls, places: Places, folder: str) -> Iterable[Rule]:
        return state.closed_to_all(places)

    @classmethod
    def mcp_servers(cls, places: Places, folder: str, command: str) -> Iterable[str]:
        known = _recognise(places, identity.split(command))
        return mcp_servers.offered(_servers(state.real_folder(places, one) for one in known.folders if one.copied))

    def needs(self, profile_spec: ProfileSpec) -> AgentNeeds:
        places, private = self.setting.places, self.setting.private
        with_settings = [real for real, folder in self._folders.items() if folder.copied]
        self._settings = {real: state.settings_for_worker(real, profile_spec) for real in with_settings}
        in_files = {name: value for real in with_settings for name, value in state.variables_in(real).items()}
        from_settings = {name: value for name, value in in_files.items() if name not in places.env}
        env = {**places.env, **from_settings, **profile_spec.env}
        key, sets = gemini.keep_key(self.setting, profile_spec, env) if self._known.command == "gemini" else (None, {})
        hook_urls = hook_code.urls([one.get("hooks") for found in self._settings.values() for one in found.values()])
        needs = AgentNeeds(
            rules=(*(state.own_rule(places, private, folder) for folder in self._folders.values()), *self._follow(env)),
            links=tuple(
                link
                for real, folder in self._folders.items()
                for name in folder.copied
                for link in instructions.links_in(f"{real}/{name}")
            ),
            passes=self._known.variables,
            from_settings=from_settings,
            sets=sets,
            redirects={"GEMINI_CLI_HOME": f"{private}/agent"},
            hosts=(*_PROVIDER, *hosts.named_by(env, "GOOGLE_", "GEMINI_", "OPENAI_")),
            named_hosts=mcp_servers.hosts_in(
                [mcp_servers.given(_servers(with_settings), profile_spec), *hook_urls], env
            ),
            key=key,
        )
        if self._known.command == "gemini":
            self._adjust_gemini(self._settings[with_settings[0]], profile_spec, needs)
        used = hook_code.variables_in([repr(self._settings)])
        self._warnings = [
            *environment.warnings(places.env, profile_spec, needs, used),
            *mcp_servers.warnings(profile_spec.mcp_servers, mcp_servers.offered(_servers(with_settings))),
            *(() if self._known.command else _keys_left_out(places.env, profile_spec)),
        ]
        return needs

    def _follow(self, env: Mapping[str, str]) -> Iterator[Rule]:
        """Adds what its hooks, servers and instructions name to `scripts`, and gives what lies in its own folders."""
        setting, places = self.setting, self.setting.places
        self.scripts += instructions.above(setting, self._known.instructions)
        if "GOOGLE_APPLICATION_CREDENTIALS" in self._known.variables:
            self.scripts += filter(os.path.isabs, [env.get("GOOGLE_APPLICATION_CREDENTIALS", "")])
        for real, found in self._settings.items():
            code = hook_code.HookCode(places.home, real, {**places.env, "HOME": places.home})
            for command in hook_code.commands(list(found.values())):
                code.follow(command, setting.spec.source_folder)
            own = (f"{real}/{name}" for name in self._known.instructions)
            for path in sorted(code.files | instructions.imported(setting, own)):
                if not within(path, real):
                    self.scripts.append(path)
                elif not os.path.relpath(path, real).startswith(("tmp/", "history/", "extensions/", *found)):
                    yield Rule(path, Access.READ, "the agent's settings name it")
            yield from code.private_logs(setting.private, (setting.folder, setting.spec.source_folder, real))

    def _adjust_gemini(self, copies: dict[str, Json], profile_spec: ProfileSpec, needs: AgentNeeds) -> None:
        given = environment.worker_environment(self.setting.places.env, profile_spec, "", needs)
        (real, folder), setting = next(iter(self._folders.items())), self.setting
        seen_as = setting.seen_as(real, state.backing(setting.private, folder))
        own = gemini.noting_failures(copies.get("settings.json", {}), f"{seen_as}/{gemini.NOTES}")
        if needs.key:
            own = gemini.with_key_chosen(own, given)
        secrets = {
            name
            for name in gemini.OTHER_SECRETS
            if name in given and not environment.matches(name, profile_spec.pass_env)
        }
        copies["settings.json"] = gemini.with_secrets_hidden(own, secrets, given.keys() - secrets) if secrets else own

    def warnings(self, profile: Profile, env: Mapping[str, str]) -> Iterable[str]:
        return self._warnings

    def argv(self, budget: float | None) -> list[str]:
        return self._words

    def prepare(self, profile: Profile) -> list[str]:
        for real, folder in self._folders.items():
            own = state.backing(self.setting.private, folder)
            state.populate(real, own, folder, self._settings.get(real, {}))
            files.remove(f"{own}/{gemini.NOTES}")
            given = (rule.path for rule in profile.rules if rule.path != real and within(rule.path, real))
            state.make_folders_above(own, (os.path.relpath(path, real) for path in given))
        hook_code.make_private_logs(profile.rules)
        return []

    def protocol(self, emit: Emit, session_id: str | None, inbox: Sequence[Message]) -> Protocol:
        from confine.agents.acp.protocol import AcpProtocol  # the SDK takes a second to load

        if self._known.command == "gemini":
            own = state.backing(self.setting.private, self._known.folders[0])
            emit = gemini.HookReporter(emit, f"{own}/{gemini.NOTES}").emit
        heard = frozenset(message.id for message in inbox if message.heard)
        return AcpProtocol(emit, self.setting.folder, asks=self.setting.asks, session_id=session_id, heard=heard)


def _recognise(places: Places, words: Sequence[str]) -> state.KnownAgent:
    program = identity.program_of(words)
    return state.recognise(program, identity.real_path(program, places.env.get("PATH")))


def _servers(folders: Iterable[str]) -> Json:
    return {name: entry for folder in folders for name, entry in state.servers_in(folder).items()}


def _keys_left_out(env: Mapping[str, str], profile_spec: ProfileSpec) -> Iterator[str]:
    """For an agent that crew does not know, unless its profile has chosen a key."""
    keys = sorted(name for name in env if name.endswith("_API_KEY"))
    if keys and not any(environment.matches(name, profile_spec.pass_env) for name in keys) and not profile_spec.env:
        fix = f'If it needs one, put this in a profile: pass_env = ["{keys[0]}"]'
        yield f"crew does not know this agent, so it gets none of {', '.join(keys)}. {fix}"
