"""What crew does for opencode alone. Of its many providers, a worker can use the one that serves its model."""

import glob
import json
import os
import re
import shlex
import time
from collections.abc import Iterator, Mapping

from msgspec import structs

from confine import files
from confine.agents import tokens
from confine.agents.acp import keys, state
from confine.agents.base import Setting
from confine.agents.hook_code import HookCode
from confine.agents.presets import COPILOTS_PATHS, OPENCODE
from confine.agents.reading import Json, listed, table
from confine.model import credentials
from confine.model.credentials import KeptKey, without_logins
from confine.model.denial import Denial
from confine.model.errors import Refused
from confine.model.profile import Access, Rule
from confine.model.profile_spec import ProfileSpec
from confine.policy import mentions
from confine.policy.given.environment import matches
from confine.policy.places import Places

_CONFIG, _DATA, _STATE = OPENCODE.folders
_USUAL = {
    "anthropic": ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "google": ("https://generativelanguage.googleapis.com", "GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY"),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "opencode": ("https://opencode.ai", "OPENCODE_API_KEY"),
    "groq": ("https://api.groq.com", "GROQ_API_KEY"),
    "mistral": ("https://api.mistral.ai", "MISTRAL_API_KEY"),
    "xai": ("https://api.x.ai", "XAI_API_KEY"),
}
"""Each provider's URL, and the variables for its key. Those of the rest are in opencode's list of models."""
_SUBSCRIPTIONS = ("openai", "github-copilot", "xai")
"""Each sends its token as it is stored. The keeper holds that, since a copy that is renewed signs the user out."""
_OF_THE_ACCOUNT = ("type", "accountId", "enterpriseUrl")
_HAND_OVER = "To let the worker and its tools read it, put this in a profile: sign_in = true"
_REFERENCE = re.compile(r"\{(env|file):([^}]+)\}")


class Setup:
    """Takes the keys out of `copies`, the worker's settings files. Raises Refused if the one in use is unusable."""

    def __init__(
        self, setting: Setting, profile_spec: ProfileSpec, env: Mapping[str, str], copies: dict[str, Json]
    ) -> None:
        self._setting, self._profile_spec, self._env = setting, profile_spec, env
        if setting.signs_in and (lost := next(_settings_elsewhere(setting), None)):
            reason = f"A worker's opencode would not get the settings in {lost}, so their rules would not hold."
            usual = state.real_folder(setting.places, _CONFIG)
            raise Refused("config_unusable", reason, f"Move them to {usual}, or unset any variable that gives them.")
        self._configs = [copies[name] for name in _CONFIG.settings if name in copies]
        """Weakest first."""
        self._sign_ins = self._load(_DATA.path, "auth.json")
        self._given: Json = {}
        """The worker's `auth.json`."""
        for name, one in self._sign_ins.items():
            if table(one).get("type") == "wellknown":  # without it, the organisation's settings would not hold
                self._hand_over(name)
        self.key: KeptKey | None = None
        self.url = ""
        model = setting.spec.model or self._users_model()
        if model and "/" not in model:
            reason = f"opencode needs the provider of the model {model!r}."
            raise Refused("config_unusable", reason, "Name it as PROVIDER/MODEL, as `opencode models` lists them.")
        candidates = (name for name in (*self._sign_ins, *_USUAL) if name not in self._given)
        provider = model.partition("/")[0] or next(filter(self._secret, candidates), "")
        options = self._keep_key(provider) if provider and setting.signs_in else {}
        for config in self._configs:
            for entry in table(config, "provider").values():
                _take_secrets_out(table(entry, "options"))
            if "instructions" in config:  # it lists the folder of each, and without mounts only ~ leads to its own
                named = listed(config["instructions"], str)
                config["instructions"] = [re.sub(f"^{re.escape(setting.places.home)}/", "~/", one) for one in named]
        if setting.asks:
            _have_it_ask(copies.setdefault(_CONFIG.settings[0], {}), setting.spec.permission_mode)
        over: Json = {"model": model} if model else {}
        over |= {"provider": {provider: {"options": options}}} if options else {}
        if provider not in ("", "opencode") and not matches("OPENCODE_API_KEY", profile_spec.pass_env):
            # With no model, or one that it doesn't know, it would send the project to its makers' free service.
            over["disabled_providers"] = [*listed(self._merged().get("disabled_providers")), "opencode"]
        # It also serves its conversations on localhost, to anyone who has this password.
        self.variables = {"OPENCODE_CONFIG_CONTENT": json.dumps(over), "OPENCODE_SERVER_PASSWORD": os.urandom(16).hex()}
        if not profile_spec.open_network:
            self.variables |= dict.fromkeys(("OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_LSP_DOWNLOAD"), "1")

    def prepare(self) -> None:
        """A sign-in that the worker has renewed stays its own, until the user's has changed."""
        note = f"{self._setting.private}/opencode-sign-ins.json"
        if self._setting.signs_in and files.load(note, Json) != self._given:
            files.write_anew(f"{state.backing(self._setting.private, _DATA)}/auth.json", files.encode(self._given))
            files.save(note, self._given)

    def files_named(self, code: HookCode) -> set[str]:
        """The prompts, instructions and skills that its settings take in. Its plugins are added to `code`."""
        places, merged = self._setting.places, self._merged()
        real = state.real_folder(places, _CONFIG)
        taken_in = _REFERENCE.findall(json.dumps(self._configs, ensure_ascii=False))
        found = {places.expand(path, real) for kind, path in taken_in if kind == "file"}
        for name in (*listed(merged.get("instructions"), str), *listed(table(merged, "skills").get("paths"), str)):
            if name.startswith(("/", "~/")):  # any other is the project's, or a URL
                folder, pattern = os.path.split(places.expand(name, real))
                found.update(glob.glob(f"{glob.escape(folder)}/{pattern}"))
        for name in listed(merged.get("plugin"), str):
            if name.startswith(("file://", "/", ".")):
                code.follow(shlex.quote(places.expand(name.removeprefix("file://"), real)), real)
        return found

    def _keep_key(self, provider: str) -> Json:
        """Returns the provider's options, as the worker gets them."""
        options = self._merged("provider", provider, "options")
        own_url = self._filled(options.get("baseURL"))
        in_variable = self._env.get(f"{provider.upper()}_BASE_URL") if provider in ("openai", "anthropic") else None
        self.url = own_url or in_variable or self._about(provider)[0]
        secret, headers = self._secret(provider), table(options, "headers")
        headers = {name: self._filled(value) for name, value in headers.items()}
        given: Json = {"baseURL": without_logins(own_url)} if own_url else {}
        sign_in, handed_over = table(self._sign_ins, provider), self._profile_spec.pass_env
        if secret and secret in (value for name, value in self._env.items() if matches(name, handed_over)):
            return given | {"headers": headers, "apiKey": secret}
        is_subscription = sign_in.get("type") == "oauth" and provider in _SUBSCRIPTIONS
        if sign_in and not is_subscription and (sign_in.get("type") != "api" or not self.url):
            self._hand_over(provider)
            return given | {"headers": headers}
        if is_subscription:
            key = self._keep_subscription(provider, sign_in)
        elif not (secret or headers):
            return given
        elif not self.url:
            fix = f"Set provider.{provider}.options.baseURL in opencode.json."
            raise Refused("sign_in_unusable", f"crew does not know where opencode's key for {provider} goes.", fix)
        else:
            key, given["apiKey"] = self._kept(provider, secret, [self.url])
        headers, of_headers = credentials.check_headers(headers, f"{provider}'s headers"), credentials.new_stand_in()
        self.key = structs.replace(key, headers=headers, header_stand_in=of_headers)
        return given | {"headers": dict.fromkeys(headers, of_headers)}

    def _kept(self, provider: str, secret: str, urls: list[str]) -> tuple[KeptKey, str]:
        return keys.kept(secret, f"The key for {provider}", urls, f"The URL of {provider}", self._env)

    def _keep_subscription(self, provider: str, sign_in: Json) -> KeptKey:
        urls = [self.url]
        if provider == "openai":
            urls = ["https://chatgpt.com/backend-api/codex/responses"]
        elif provider == "github-copilot":
            company = re.sub(r"^https?://|/$", "", str(sign_in.get("enterpriseUrl") or ""))
            host = f"copilot-api.{company}" if company else "api.githubcopilot.com"
            urls = [f"https://{host}/{path}" for path in COPILOTS_PATHS]
        self.url, token = urls[0], self._token(provider)
        key, stand_in = self._kept(provider, token, urls)
        stand_in = tokens.stand_in_for(token) if provider == "openai" else stand_in
        own = {"access": stand_in, "refresh": stand_in, "expires": int(time.time() + tokens.YEAR) * 1000}
        self._given[provider] = own | {name: sign_in[name] for name in _OF_THE_ACCOUNT if name in sign_in}
        return structs.replace(key, secrets={stand_in: lambda: self._token(provider)})

    def _token(self, provider: str) -> str:
        """Read at each call, since the user's own opencode renews it. GitHub's does not expire."""
        stored = table(self._load(_DATA.path, "auth.json"), provider)
        token, expiry = stored.get("refresh" if provider == "github-copilot" else "access"), stored.get("expires")
        if not token:
            raise Refused("sign_in_unusable", f"opencode is not signed in to {provider}.", "Run: opencode auth login")
        if provider != "github-copilot" and isinstance(expiry, int | float) and expiry <= time.time() * 1000:
            reason = f"Your sign-in to {provider} is due for renewal, which crew leaves to your own opencode."
            raise Refused("sign_in_unusable", reason, "Run opencode once and send it a message.")
        return credentials.check_key(str(token), f"opencode's sign-in to {provider}")

    def _hand_over(self, name: str) -> None:
        if self._setting.signs_in and not self._profile_spec.sign_in:
            raise Refused("sign_in_unusable", f"The keeper can't hold opencode's sign-in to {name}.", _HAND_OVER)
        self._given[name] = self._sign_ins[name]

    def _secret(self, provider: str) -> str:
        """In opencode's own order."""
        in_config = self._filled(self._merged("provider", provider, "options").get("apiKey"))
        stored = table(self._sign_ins, provider)
        in_variables = map(self._env.get, self._about(provider)[1:])
        return str(next(filter(None, (in_config, stored.get("key"), stored.get("access"), *in_variables)), ""))

    def _about(self, provider: str) -> tuple[str, ...]:
        """Its URL, or an empty text, and then the variables for its key."""
        entry = self._merged("provider", provider)
        if provider not in _USUAL:
            entry = table(self._load(".cache/opencode", "models.json"), provider) | entry
        url, *variables = _USUAL.get(provider, ("",))
        named = str(entry.get("api") or "")
        return url if "$" in named else named or url, *(listed(entry.get("env"), str) or variables)

    def _users_model(self) -> str:
        recent = listed(self._load(_STATE.path, "model.json").get("recent"), dict)
        last_used = f"{recent[0].get('providerID')}/{recent[0].get('modelID')}" if recent else ""
        folder = self._setting.spec.users_folder(self._setting.folder)
        places = (
            f"{folder}/{inner}{name}" for inner in (".opencode/", "") for name in ("opencode.jsonc", "opencode.json")
        )
        of_project = next(filter(None, (state.load(path).get("model") for path in places)), None)
        if _REFERENCE.search(str(of_project)):  # filled in here, it could carry any secret of the user's to the worker
            reason = "The project's settings take opencode's model from a file or variable, which crew won't read."
            raise Refused("config_unusable", reason, "Name the model with --model.")
        return self._filled(of_project or self._merged().get("model")) or last_used

    def _merged(self, *path: str) -> Json:
        return {name: value for config in self._configs for name, value in table(config, *path).items()}

    def _filled(self, value: object) -> str:
        """With what `{env:NAME}` and `{file:PATH}` stand for."""
        places = self._setting.places

        def content(found: re.Match[str]) -> str:
            if found[1] == "env":
                return self._env.get(found[2], "")
            return mentions.text_of(places.expand(found[2], state.real_folder(places, _CONFIG))).strip()

        return _REFERENCE.sub(content, value) if isinstance(value, str) else ""

    def _load(self, folder: str, name: str) -> Json:
        return files.load(f"{self._setting.places.in_home(folder)[-1]}/{name}", Json) or {}


def borrowed_rules(places: Places) -> Iterator[Rule]:
    """It follows the user's instructions and skills for Claude too."""
    folder = os.path.realpath(f"{places.home}/.claude")
    for name in ("CLAUDE.md", "skills"):
        yield Rule(f"{folder}/{name}", Access.READ, "opencode reads your instructions for Claude", by_name=True)


def is_routine(denial: Denial) -> bool:
    """At each start it tries to install the library for plugins, and goes on without."""
    is_for_npm = denial.path.startswith("registry.npm") and denial.path.endswith(":443")
    return is_for_npm and denial.actor.name.startswith("opencode")


def free_port() -> int:
    """For its own server, which would otherwise be taken for one of the project's."""
    import socket

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _settings_elsewhere(setting: Setting) -> Iterator[str]:
    """The places outside its config folder from which the user's own opencode takes settings."""
    places = setting.places
    usual = state.real_folder(places, _CONFIG)
    given = {os.path.realpath(f"{usual}/{name}") for name in ("", *_CONFIG.settings)}
    for name in ("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"):
        if value := places.env.get(name):
            path = os.path.realpath(places.expand(value, setting.spec.users_folder(setting.folder)))
            if os.path.exists(path) and path not in given:
                yield f"{name} ({value})"
    if places.env.get("OPENCODE_CONFIG_CONTENT"):
        yield "OPENCODE_CONFIG_CONTENT"
    for path in (f"{places.home}/.opencode/{name}" for name in ("opencode.json", "opencode.jsonc")):
        if os.path.realpath(path) not in given and state.load(path).keys() - {"$schema"}:
            yield path


def _take_secrets_out(options: Json) -> None:
    if not re.fullmatch(r"\{env:\w+\}", str(options.get("apiKey"))):  # a profile may hand that variable over
        options.pop("apiKey", None)
    options.pop("headers", None)
    if isinstance(options.get("baseURL"), str):
        options["baseURL"] = without_logins(options["baseURL"])


def _have_it_ask(weakest: Json, mode: str | None) -> None:
    """By itself it asks for none of these. The user's own rules still hold, since the last that matches counts.

    Merged files keep each key where it first stood, so a key that the user also has would reorder their rules.
    To opencode, "bash *" matches the same tool as "bash".
    """
    own = weakest.get("permission", {})
    if isinstance(own, dict):
        tools = ("bash",) if mode == "acceptEdits" else ("bash", "edit")
        first = {"*": "allow"} if own.get("*") == "allow" else {}
        weakest["permission"] = first | {f"{tool} *": "ask" for tool in tools} | own
