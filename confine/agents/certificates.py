"""Has a worker's agent and tools trust the keeper's certificate for the provider, beside all that they trusted.

On macOS the keeper gets the calls only through the proxy variables, so a worker with a kept key always has them.
"""

import os
from collections.abc import Iterable, Mapping

from msgspec import structs

from confine.agents.base import Setting
from confine.model.credentials import KeptKey
from confine.model.profile import Access, Rule
from confine.policy.given import tool_settings

_OF_SYSTEMS = (
    "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)  # fmt: skip
_ADDS = "NODE_EXTRA_CA_CERTS"
_REPLACE = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
"""The file takes the place of a tool's usual list, so it has to hold the system's."""
_OVERRIDE = ("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO", "CODEX_CA_CERTIFICATE")
"""These count only if the user has set them."""


def trust(
    setting: Setting, key: KeptKey, env: Mapping[str, str], own: str, also: Iterable[str] = ()
) -> tuple[KeptKey, dict[str, str]]:
    """The key with its `bundles`, and the variables that name those.

    `own` is the variable by which the agent takes more authorities, and `also` are more files for that one.
    """
    if not key.secure_hosts:
        return key, {}
    system = next(filter(os.path.isfile, _OF_SYSTEMS), None)
    sources: dict[str, tuple[str, ...]] = {_ADDS: ()}
    if system:
        # pip ranks REQUESTS_CA_BUNDLE above the `cert` in its settings.
        copies = tool_settings.copies(setting.places, setting.spec.users_folder(setting.folder))
        of_pip = (path for copy in copies if copy.path.endswith("pip.conf") for path in copy.files)
        sources |= {"SSL_CERT_FILE": (system,), "REQUESTS_CA_BUNDLE": (system, *of_pip)}
    sources |= {name: (env[name],) for name in (_ADDS, *_REPLACE, *_OVERRIDE) if env.get(name)}
    if env.get("CURL_CA_BUNDLE") and not env.get("REQUESTS_CA_BUNDLE"):  # requests falls back on it
        sources["REQUESTS_CA_BUNDLE"] = sources["CURL_CA_BUNDLE"]
    sources[own] = (*key.authorities, *also)

    rule = _rule(setting)
    seen_in = setting.seen_as(rule.path, rule.stand_in(rule.path))
    bundles = {
        f"{rule.backing}/{name.lower()}.pem": tuple(os.path.join(setting.folder, path) for path in paths)
        for name, paths in sources.items()
    }
    return structs.replace(key, bundles=bundles), {name: f"{seen_in}/{name.lower()}.pem" for name in sources}


def rules(setting: Setting, key: KeptKey | None) -> list[Rule]:
    return [_rule(setting)] if key and key.bundles else []


def _rule(setting: Setting) -> Rule:
    reason = "the authorities that it trusts, with the keeper's"
    return Rule(f"{setting.places.home}/.crew-certificates", Access.PRIVATE, reason, f"{setting.private}/certificates")
