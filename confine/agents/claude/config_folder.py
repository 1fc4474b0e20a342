"""What a worker is given of the user's Claude set-up: settings without secrets, instructions, hooks and plugins."""

import glob
import os
import re
import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from confine import files
from confine.agents import hook_code, instructions
from confine.agents.base import Setting
from confine.agents.claude import plugins, rules, settings
from confine.agents.claude.account import Servers
from confine.agents.claude.transcript import has_conversation
from confine.agents.reading import Json, table
from confine.model.errors import Refused
from confine.model.paths import parents, within
from confine.model.profile import Profile, Rule
from confine.policy import mentions
from confine.policy.conversations import Session
from confine.policy.places import Places

_MOST_FILES = 200
_IN_CONFIG = re.compile(r"""(?:~|\$\{?HOME\}?)/\.claude/[^\s'"`;|&<>()]*[\w/]""")
_INSTRUCTIONS = ("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md", "AGENTS.md")
_PROSE = ("commands/**/*.md", "agents/*.md", "skills/*/SKILL.md", "CLAUDE.md", "rules/**/*.md")


def make_session_folders(places: Places, session: Session) -> list[str]:
    """Returns the folders that had to be made, so that a refusal can take them back."""
    missing = [folder for folder in (places.config, *session.prepared_folders) if not os.path.isdir(folder)]
    try:
        files.make_private_folder(session.project)
    except OSError as error:
        files.remove_empty(missing)
        reason = f"Can't make {error.filename}: {error.strerror}."
        raise Refused("config_unusable", reason, "Check its permissions and the free space.", error.filename) from None
    return missing


def set_empty_transcript_aside(session: Session, private: str) -> None:
    """One that was cut off before its first message can be neither resumed nor started again."""
    path = session.transcript
    if os.path.isfile(path) and not os.path.islink(path) and not has_conversation(session):
        shutil.move(path, f"{private}/empty-{time.time_ns()}.jsonl")


def put_in_config(places: Places, profile: Profile, path: str, content: object) -> None:
    """Gives the worker its own version of a file: bytes as they are, and anything else as JSON."""
    files.write_anew(_cleared(places, profile, path), content if isinstance(content, bytes) else files.encode(content))


def _cleared(places: Places, profile: Profile, path: str) -> str:
    """Where the worker's own file belongs. An earlier launch could write there, so links on the way are removed."""
    for folder in reversed(parents(path)):
        if folder != places.config and within(folder, places.config):
            files.make_real_folder(_private_path(places, profile, folder))
    private = _private_path(places, profile, path)
    files.remove(private)
    return private


def _mirror_folders(places: Places, profile: Profile, named: Iterable[str]) -> None:
    """A hook that writes to a folder of its own expects to find it. The worker's is empty."""
    wanted = {parent for path in named for parent in parents(path)}
    for pattern in ("*", "hooks/*", "plugins/data"):
        wanted.update(glob.glob(f"{glob.escape(places.config)}/{pattern}"))
    for folder in sorted(wanted):
        rule = profile.decide(folder)
        if rule.path == places.config != folder and os.path.isdir(folder):
            private = rule.real_path(folder)
            if os.path.realpath(private) == private:
                with suppress(OSError):  # the worker has put something else there
                    os.mkdir(private, 0o700)


def _private_path(places: Places, profile: Profile, path: str) -> str:
    real = profile.decide(path).real_path(path)
    assert not within(real, places.config) and real != path
    return real


class References:
    """Follows what Claude's settings, instructions and MCP entries name, so that a worker has it too."""

    def __init__(self, setting: Setting, users: list[Json], servers: Servers, *, imports_approved: bool) -> None:
        """`users` are the user's settings as the worker gets them.

        `imports_approved` says whether the user has let this project's instructions import files from outside it.
        """
        places, folder = setting.places, setting.spec.users_folder(setting.folder)
        self._config = places.config
        variables = settings.variables(places, folder)
        self.code = hook_code.HookCode(places.home, places.config, variables)
        of_user = list(settings.commands([*users, servers.given]))
        of_project = list(settings.commands([*settings.of_project(folder), servers.of_project]))
        self.variables = hook_code.variables_in([*of_user, *of_project, repr(servers.given), repr(servers.of_project)])

        self.code.add_folder(f"{places.config}/hooks")
        for command in of_user:
            self.code.follow(command, folder)
        for found in users:
            self.code.follow(" ".join(f'"{value}"' for value in table(found, "env").values()), folder)
        for path in (path for pattern in _PROSE for path in self._in_config(pattern)):
            self.code.follow(" ".join(_IN_CONFIG.findall(mentions.text_of(path))), folder)

        # A repository's settings may name anything, so they open only code in the config folder.
        self.of_project = {path for line in of_project for path in mentions.scripts_in(line, folder, variables)}
        for script in self.of_project:
            if within(script, places.config) and hook_code.is_code(script):
                self.code.add_script(script)

        above = [path for path in instructions.above(setting, _INSTRUCTIONS) if not within(path, places.config)]
        own = [f"{places.config}/CLAUDE.md", *self._in_config("rules/**/*.md")]
        projects = [*above, *(f"{folder}/{name}" for name in _INSTRUCTIONS)] if imports_approved else []
        self.documents = {*above, *instructions.imported(setting, own)}
        self.documents.update(path for path in instructions.imported(setting, projects) if path.endswith(".md"))
        for name in ("commands", "agents", "rules", "output-styles"):
            self.documents.update(instructions.behind_linked_folders(places, f"{places.config}/{name}"))

    @property
    def files(self) -> set[str]:
        return self.code.files | self.documents

    def _in_config(self, pattern: str) -> list[str]:
        return glob.glob(f"{glob.escape(self._config)}/{pattern}", recursive=True)[:_MOST_FILES]


class ConfigFolder:
    def __init__(
        self,
        setting: Setting,
        servers: Servers,
        installed: Sequence[plugins.Plugin],
        *,
        variables: Collection[str],
        signs_in: bool,
        imports_approved: bool,
    ) -> None:
        """`variables` are those under `env` in the user's settings that the worker gets as they are."""
        self._setting, self._places = setting, setting.places
        config = setting.places.config
        self._copies = plugins.indexes(setting.places)
        """What the worker's own version of each file holds. A settings file with nothing to leave out is shared."""
        given = [settings.for_worker(found, variables, signs_in=signs_in) for found in settings.managed(setting.places)]
        for path in (f"{config}/{name}" for name in settings.USERS_FILES):
            real = settings.load(path)
            given.append(settings.for_worker(real, variables, signs_in=signs_in))
            if given[-1] != real or (not real and settings.is_garbled(path)):
                self._copies[path] = given[-1]
        self.references = References(setting, given, servers, imports_approved=imports_approved)
        self._plugins = {os.path.realpath(folder) for plugin in installed for folder in plugin.folders}
        self._plugins = {folder for folder in self._plugins if not within(self._places.home, folder)}
        listings = (f"{plugin.marketplace}/.claude-plugin/marketplace.json" for plugin in installed)
        wanted = {*self.references.files, *self._plugins, *filter(os.path.isfile, listings)} - self._copies.keys()
        self._linked = {
            path for path in wanted if rules.can_give(self._places, path) and os.path.realpath(path) != path
        }
        """Names in the config folder that lead elsewhere, as into a repository of dotfiles."""
        self._wanted = (wanted - self._linked) | set(map(os.path.realpath, self._linked))
        # A second name for a settings file must not give what its copy leaves out.
        self._wanted -= set(map(os.path.realpath, (*self._copies, self._places.claude_json)))

    @property
    def outside(self) -> list[str]:
        """What is given from outside the config folder."""
        return sorted(path for path in self._wanted if not within(path, self._places.config))

    def rules(self, session: Session) -> Iterator[Rule]:
        setting, places = self._setting, self._places
        yield from rules.own(places, session, setting.private, self._copies)
        yield from rules.referred_to(places, self._wanted)
        folders = (setting.folder, setting.spec.source_folder)
        yield from self.references.code.private_logs(setting.private, (*folders, places.config))
        for plugin in sorted(self._plugins):
            if not any(within(plugin, folder) or within(folder, plugin) for folder in folders):
                yield from (hook_code.private_log(path, setting.private) for path in plugins.records_in(plugin))

    def links(self) -> Iterator[str]:
        return rules.linked_settings(self._places, self._copies)

    def populate(self, profile: Profile, account: Json) -> None:
        places = self._places
        put_in_config(places, profile, places.claude_json, account)
        _mirror_folders(places, profile, self.references.code.mentioned | self._wanted)
        # A fresh marker keeps Claude from sweeping the projects folder, which it could not list.
        put_in_config(places, profile, f"{places.config}/.last-cleanup", time.strftime("%FT%TZ", time.gmtime()))
        # Claude looks for its account there once a variable names its config folder.
        in_config = {} if self._setting.held.private_names else {f"{places.config}/.claude.json": account}
        for path, content in (self._copies | in_config).items():
            if profile.decide(path).backing:
                put_in_config(places, profile, path, content)
        for path in sorted(self._linked, reverse=True):
            if profile.decide(path).path == places.config:
                # Only the file is linked. The folder around it stays the worker's own, where a hook can log.
                os.symlink(os.path.realpath(path), _cleared(places, profile, path))
        hook_code.make_private_logs(profile.rules)
