"""The ACP agents that crew knows. One with `arguments` is also an engine, under the name of its command."""

import os
import re

from msgspec import Struct


class StateFolder(Struct, frozen=True):
    """Each worker has its own, and the user's is closed to all of them."""

    path: str
    """Relative to the home folder."""
    copied: tuple[str, ...] = ()
    """What a worker gets of it at its first launch. Conversations are never copied."""
    settings: tuple[str, ...] = ()
    """Patterns for the JSON files that it gets at each launch, without the MCP servers that it wasn't given."""
    servers: str = "mcpServers"
    """The key under which those list them."""
    moved_to: str = ""
    """Where the user has it if a variable is set, as in `VARIABLE/rest`. A worker's is always in the usual place."""


class Key(Struct, frozen=True):
    """A sign-in that the keeper can hold."""

    variables: tuple[str, ...]
    """The first of them that is set holds it."""
    urls: tuple[str, ...] = ()
    """The only places to which it goes."""
    url_variable: str = ""
    """If the user has set this, it takes the place of `urls`."""


class Preset(Struct, frozen=True):
    command: str
    package: str = ""
    """On npm."""
    arguments: tuple[str, ...] = ()
    model_option: str = "--model"
    folders: tuple[StateFolder, ...] = ()
    shared: tuple[str, ...] = ()
    """Other folders of the home from which it takes skills and the like. It gets them read-only."""
    keys: tuple[Key, ...] = ()
    """The first that the user has is kept."""
    variables: tuple[str, ...] = ()
    """Those of the user's that it gets as they are."""
    defaults: dict[str, str] = {}
    """Variables that it gets unless the user has set them."""
    hosts: tuple[str, ...] = ()
    """What it reaches even under `strict`, beside its key's URLs and those in its variables."""
    instructions: tuple[str, ...] = ("AGENTS.md",)
    """The files that it looks for in the folders above a project."""
    counts_tokens: bool = True
    """It reports them at each call of the model, so that a cap on them holds."""
    error_mark: str = ""
    """For one that ends a failed turn like any other: how the last piece of its text then starts."""
    without_key: str = ""
    """What to tell a user who has none of its `keys`, if it has no other sign-in that a worker can use."""


_SKILLS = ".agents/skills"
_GEMINI_FILES = ("installation_id", "trustedFolders.json", "commands", "skills", "agents", "policies")
_GEMINI_SETTINGS = ("settings.json", "extensions/*/*-extension.json", "extensions/extension-enablement.json")
_GOOGLE = ("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com")

GEMINI = Preset(
    command="gemini",
    package="@google/gemini-cli",
    arguments=("--acp",),
    folders=(
        StateFolder(".gemini", (*_GEMINI_FILES, "GEMINI.md"), _GEMINI_SETTINGS, moved_to="GEMINI_CLI_HOME/.gemini"),
    ),
    shared=(_SKILLS,),
    keys=(Key(("GEMINI_API_KEY",), (f"https://{_GOOGLE[0]}",), "GOOGLE_GEMINI_BASE_URL"),),
    variables=(
        "GEMINI_API_KEY", "GEMINI_API_KEY_AUTH_MECHANISM", "GEMINI_MODEL", "GEMINI_DEFAULT_AUTH_TYPE",
        "GEMINI_SYSTEM_MD", "GEMINI_CLI_NO_RELAUNCH", "GEMINI_CLI_TRUST_WORKSPACE", "GEMINI_CLI_USE_COMPUTE_ADC",
        "GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_ACCESS_TOKEN", "GOOGLE_CLOUD_LOCATION",
        "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID", "GOOGLE_CLOUD_QUOTA_PROJECT", "GOOGLE_GEMINI_BASE_URL",
        "GOOGLE_VERTEX_BASE_URL", "GOOGLE_GENAI_API_VERSION", "GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI",
    ),
    # Nobody has told it to trust a new checkout, whose GEMINI.md and settings it would pass over.
    defaults={"GEMINI_CLI_TRUST_WORKSPACE": "true"},
    hosts=_GOOGLE,
    instructions=("GEMINI.md", "AGENTS.md"),
)  # fmt: skip

_OPENCODE_PARTS = [kind + plural for kind in ("agent", "command", "skill", "plugin", "tool") for plural in ("", "s")]

OPENCODE = Preset(
    command="opencode",
    package="opencode-ai",
    arguments=("acp",),
    model_option="",
    folders=(
        StateFolder(
            ".config/opencode",
            ("AGENTS.md", "package.json", *_OPENCODE_PARTS),
            ("config.json", "opencode.json", "opencode.jsonc"),
            "mcp",
        ),
        StateFolder(".local/share/opencode"),
        StateFolder(".local/state/opencode"),
    ),
    shared=(_SKILLS, *(f".opencode/{name}" for name in _OPENCODE_PARTS)),
    variables=(
        "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "OPENCODE_PERMISSION", "OPENCODE_DISABLE_MODELS_FETCH",
        "OPENCODE_DISABLE_CLAUDE_CODE", "OPENCODE_DISABLE_PROJECT_CONFIG",
    ),
    defaults={"OPENCODE_DISABLE_AUTOUPDATE": "1"},
    instructions=("AGENTS.md", "CLAUDE.md"),
    counts_tokens=False,
)  # fmt: skip

COPILOTS_PATHS = ("models", "chat/completions", "responses", "v1/messages")
_COPILOTS_OWN = (
    "https://api.github.com/copilot_internal/user",
    "https://api.github.com/copilot_internal/managed_settings",
    *(
        f"https://api.{plan}githubcopilot.com/{path}"
        for plan in ("", "individual.", "business.", "enterprise.")
        for path in COPILOTS_PATHS
    ),
)
"""The same token opens the user's repositories, also through the MCP server on these hosts."""

COPILOT = Preset(
    command="copilot",
    package="@github/copilot",
    arguments=("--acp", "--no-auto-update", "--disable-builtin-mcps", "--no-remote-export"),
    folders=(
        StateFolder(
            ".copilot",
            ("copilot-instructions.md", "instructions", "agents", "skills"),
            ("settings.json", "mcp-config.json", "hooks/*.json"),
            moved_to="COPILOT_HOME",
        ),
    ),
    shared=(_SKILLS,),
    keys=(
        Key(("COPILOT_PROVIDER_BEARER_TOKEN", "COPILOT_PROVIDER_API_KEY"), (), "COPILOT_PROVIDER_BASE_URL"),
        Key(("COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"), _COPILOTS_OWN),
    ),
    variables=(
        "COPILOT_MODEL", "COPILOT_OFFLINE", "COPILOT_PROVIDER_BASE_URL", "COPILOT_PROVIDER_TYPE",
        "COPILOT_PROVIDER_WIRE_API", "COPILOT_PROVIDER_MODEL_ID", "COPILOT_PROVIDER_WIRE_MODEL",
        "COPILOT_PROVIDER_AZURE_API_VERSION", "COPILOT_PROVIDER_MAX_PROMPT_TOKENS",
        "COPILOT_PROVIDER_MAX_OUTPUT_TOKENS",
    ),
    error_mark="Error: ",
    without_key="A worker can't use Copilot's stored login. Run: export COPILOT_GITHUB_TOKEN=$(gh auth token)",
)  # fmt: skip

_QWEN = Preset(
    command="qwen",
    package="@qwen-code/qwen-code",
    folders=(StateFolder(".qwen", (*_GEMINI_FILES, "oauth_creds.json", "QWEN.md"), _GEMINI_SETTINGS),),
    variables=("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL", "DASHSCOPE_API_KEY", "QWEN_MODEL"),
    instructions=("QWEN.md", "AGENTS.md"),
)

PRESETS = (GEMINI, OPENCODE, COPILOT, _QWEN)


def recognise(program: str, real_path: str) -> Preset:
    """The agent that `program` names. One that is not known gets an empty `~/.<its name>`, and no variables."""
    package = re.sub(r"(?<=[^/])@[^/]*$", "", program)  # without a version
    name = os.path.basename(package)
    for known in PRESETS:
        is_its_command = name == known.command and not package.startswith("@")
        if is_its_command or package == known.package or f"/node_modules/{known.package}/" in real_path:
            return known
    is_free = name.strip(".") and name not in ("ssh", "docker", *(known.command for known in PRESETS))
    return Preset("", folders=(StateFolder(f".{name}"),) if is_free else ())
