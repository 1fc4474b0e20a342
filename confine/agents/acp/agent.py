import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

from confine import files
from confine.agents import certificates, hook_code, instructions, mcp_servers, presets
from confine.agents.acp import gemini, identity, keys, opencode, state
from confine.agents.base import Agent, Setting
from confine.agents.presets import COPILOT, GEMINI, OPENCODE, Preset
from confine.agents.protocol import Emit, Protocol
from confine.agents.reading import Json
from confine.model import credentials
from confine.model.credentials import KeptKey
from confine.model.denial import Denial
from confine.model.events import Message
from confine.model.paths import within
from confine.model.profile import Access, Profile, Rule
from confine.model.profile_spec import ProfileSpec
from confine.policy import hosts
from confine.policy.given import environment
from confine.policy.needs import AgentNeeds
from confine.policy.places import Places


class AcpAgent(Agent):
    preset: ClassVar[Preset | None] = None
    """Set for an engine that needs no command line."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        path = setting.places.env.get("PATH")
        self._words = list(setting.spec.argv) or self._command_line(setting.spec.agent, setting.spec.model)
        identity.check_command(self._words, path)
        self.scripts = [word for word in self._words[1:] if word.startswith("/")]
        self._known = _recognise(setting.places, self._words)
        self._folders = {state.real_folder(setting.places, folder): folder for folder in self._known.folders}
        self._opencode: opencode.Setup | None = None

    @classmethod
    def _command_line(cls, given: str | None, model: str | None = None) -> list[str]:
        if cls.preset is None:
            return identity.split(given)
        chosen = [f"{cls.preset.model_option}={model}"] if model and cls.preset.model_option else []
        return [cls.preset.command, *cls.preset.arguments, *chosen]

    @classmethod
    def closed(cls, places: Places, folder: str) -> Iterable[Rule]:
        return () if cls.preset else state.closed_to_all(places)

    @classmethod
    def mcp_servers(cls, places: Places, folder: str, command: str) -> Iterable[str]:
        known = _recognise(places, cls._command_line(command))
        return mcp_servers.offered(state.servers_in(places, known.folders))

    def needs(self, profile_spec: ProfileSpec) -> AgentNeeds:
        setting, places, known = self.setting, self.setting.places, self._known
        self._settings = {
            real: state.settings_for_worker(real, folder, profile_spec)
            for real, folder in self._folders.items()
            if folder.settings
        }
        self._instructions = list(known.instructions)
        if known is GEMINI:
            self._instructions += gemini.instruction_files(self._own_settings.get("settings.json", {}))
        in_files = {name: value for real in self._settings for name, value in state.variables_in(real).items()}
        from_settings = {name: value for name, value in in_files.items() if name not in places.env}
        env = {**places.env, **from_settings, **profile_spec.env}
        key, sets = self._keep_key(profile_spec, env)
        given = environment.passed_on(env, profile_spec, known.variables) | profile_spec.env
        servers = state.servers_in(places, known.folders)
        hook_urls = hook_code.urls([one.get("hooks") for found in self._settings.values() for one in found.values()])
        own_model = [credentials.without_logins(self._opencode.url)] if self._opencode else []
        shared = list(filter(os.path.isdir, (f"{places.home}/{name}" for name in known.shared)))
        copied = [f"{real}/{name}" for real, folder in self._folders.items() for name in folder.copied]
        needs = AgentNeeds(
            rules=(
                *(state.own_rule(places, setting.private, folder) for folder in known.folders),
                *self._follow(env),
                *(opencode.borrowed_rules(places) if self._opencode else ()),
            ),
            links=(*shared, *(link for folder in (*copied, *shared) for link in instructions.links_in(folder))),
            passes=known.variables,
            from_settings=from_settings,
            sets={name: value for name, value in known.defaults.items() if name not in given} | sets,
            hosts=(
                *known.hosts,
                *hosts.named_by(env, "GOOGLE_", "GEMINI_", "OPENAI_", "COPILOT_"),
                *hosts.named_in(own_model),
            ),
            named_hosts=mcp_servers.hosts_in([mcp_servers.given(servers, profile_spec), *hook_urls], env),
            key=key,
        )
        if known is GEMINI:
            self._adjust_gemini(self._own_settings, profile_spec, needs)
        used = hook_code.variables_in([repr(self._settings)])
        self._warnings = [
            *environment.warnings(places.env, profile_spec, needs, used),
            *mcp_servers.warnings(profile_spec.mcp_servers, mcp_servers.offered(servers)),
            *(() if known.command else _keys_left_out(places.env, profile_spec)),
            *([known.without_key] if known.without_key and keys.is_missing(known, env) else ()),
        ]
        return needs

    @property
    def _own_settings(self) -> dict[str, Json]:
        return next(iter(self._settings.values()))

    def _keep_key(self, profile_spec: ProfileSpec, env: Mapping[str, str]) -> tuple[KeptKey | None, dict[str, str]]:
        """The key that the keeper holds, and the variables that the agent gets with it."""
        key, sets = keys.in_variables(self._known, profile_spec, env) if self.setting.signs_in else (None, {})
        if self._known is OPENCODE:
            self._opencode = opencode.Setup(self.setting, profile_spec, env, self._own_settings)
            key, sets = self._opencode.key, self._opencode.variables
        key, trusting = certificates.trust(self.setting, key, env, keys.AUTHORITIES) if key else (None, {})
        return key, sets | trusting

    def _follow(self, env: Mapping[str, str]) -> Iterator[Rule]:
        """Adds what its hooks, servers and instructions name to `scripts`, and gives what lies in its own folders."""
        setting, places = self.setting, self.setting.places
        self.scripts += instructions.above(setting, self._instructions)
        if "GOOGLE_APPLICATION_CREDENTIALS" in self._known.variables:
            self.scripts += filter(os.path.isabs, [env.get("GOOGLE_APPLICATION_CREDENTIALS", "")])
        for real, found in self._settings.items():
            code = hook_code.HookCode(places.home, real, {**places.env, "HOME": places.home})
            for command in hook_code.commands(list(found.values()), ("bash",)):  # Copilot's word for one
                code.follow(command, setting.spec.source_folder)
            own = [f"{real}/{name}" for name in self._instructions]
            named = set(filter(os.path.isfile, own[len(self._known.instructions) :]))
            if self._opencode:
                named |= self._opencode.files_named(code)
            for path in sorted(code.files | instructions.imported(setting, own) | named):
                if not within(path, real):
                    self.scripts.append(path)
                elif not os.path.relpath(path, real).startswith(("tmp/", "history/", "extensions/", *found)):
                    yield Rule(path, Access.READ, "the agent's settings name it")
            yield from code.private_logs(setting.private, (setting.folder, setting.spec.source_folder, real))

    def _adjust_gemini(self, copies: dict[str, Json], profile_spec: ProfileSpec, needs: AgentNeeds) -> None:
        given = environment.worker_environment(self.setting.places.env, profile_spec, "", needs)
        (folder,), setting = self._known.folders, self.setting
        seen_as = setting.seen_as(state.usual_folder(setting.places, folder), state.backing(setting.private, folder))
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

    def is_routine(self, denial: Denial) -> bool:
        if self._known is COPILOT:  # it notes in its unpacked program that this is in use, and goes on without
            return "/copilot/pkg/" in denial.path and os.path.basename(denial.path).startswith("inuse.")
        return self._known is OPENCODE and opencode.is_routine(denial)

    def argv(self, budget: float | None) -> list[str]:
        if self.preset is not OPENCODE:
            return self._words
        self.own_port = opencode.free_port()
        return [*self._words, f"--port={self.own_port}"]

    def prepare(self, profile: Profile) -> list[str]:
        for real, folder in self._folders.items():
            own = state.backing(self.setting.private, folder)
            state.populate(real, own, folder, self._settings.get(real, {}))
            if self._known is GEMINI:
                files.remove(f"{own}/{gemini.NOTES}")
                gemini.give_login(real, own, self._own_settings["settings.json"], self.setting.places.env)
            given = (rule.path for rule in profile.rules if rule.path != real and within(rule.path, real))
            state.make_folders_above(own, (os.path.relpath(path, real) for path in given))
        if self._opencode:
            self._opencode.prepare()
        hook_code.make_private_logs(profile.rules)
        return []

    def protocol(self, emit: Emit, session_id: str | None, inbox: Sequence[Message]) -> Protocol:
        from confine.agents.acp.protocol import AcpProtocol  # the SDK takes a second to load

        if self._known is GEMINI:
            own = state.backing(self.setting.private, self._known.folders[0])
            emit = gemini.HookReporter(emit, f"{own}/{gemini.NOTES}").emit
        heard = frozenset(message.id for message in inbox if message.heard)
        return AcpProtocol(
            emit,
            self.setting.folder,
            asks=self.setting.asks,
            session_id=session_id,
            heard=heard,
            error_mark=self._known.error_mark,
            model=self.setting.spec.model if self._opencode else None,
        )


def engines() -> dict[str, type[Agent]]:
    """One for each preset that says how it is started."""
    return {preset.command: _engine(preset) for preset in presets.PRESETS if preset.arguments}


def _engine(known: Preset) -> type[Agent]:
    class PresetAgent(AcpAgent):
        preset = known
        program = known.command
        install_fix = f"Install it (npm install -g {known.package}), or add it to PATH."

    return PresetAgent


def _recognise(places: Places, words: Sequence[str]) -> Preset:
    program = identity.program_of(words)
    return presets.recognise(program, identity.real_path(program, places.env.get("PATH")))


def _keys_left_out(env: Mapping[str, str], profile_spec: ProfileSpec) -> Iterator[str]:
    """For an agent that crew does not know, unless its profile has chosen a key."""
    names = sorted(name for name in env if name.endswith("_API_KEY"))
    if names and not any(environment.matches(name, profile_spec.pass_env) for name in names) and not profile_spec.env:
        fix = f'If it needs one, put this in a profile: pass_env = ["{names[0]}"]'
        yield f"crew does not know this agent, so it gets none of {', '.join(names)}. {fix}"
