"""What a worker is given of the user's Claude set-up: settings without secrets, instructions, hooks and plugins."""

import os
from collections.abc import Collection, Iterator, Sequence

from confine.agents import hook_code
from confine.agents.base import Setting
from confine.agents.claude import plugins, prepare, rules, settings
from confine.agents.claude.references import References
from confine.agents.claude.servers import Servers
from confine.agents.claude.settings import Json
from confine.model.paths import within
from confine.model.profile import Profile, Rule
from confine.policy.session import Session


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
        given = [settings.for_worker(settings.managed(), variables, signs_in=signs_in)]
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

    def furnish(self, profile: Profile, account: Json) -> None:
        places = self._places
        prepare.make_private_state(places, profile, account, self.references.code.mentioned | self._wanted)
        # Claude looks for its account there once a variable names its config folder.
        in_config = {} if self._setting.held.private_names else {f"{places.config}/.claude.json": account}
        for path, content in (self._copies | in_config).items():
            if profile.decide(path).backing:
                prepare.put_in_config(places, profile, path, content)
        for path in sorted(self._linked, reverse=True):
            if profile.decide(path).path == places.config:
                prepare.link_in_config(places, profile, path)
        hook_code.make_private_logs(profile.rules)
