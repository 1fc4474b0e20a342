"""A worker's home. It is the worker's own, and of the user's it shows only what `tools.toml` gives."""

import os
from collections.abc import Iterable, Iterator

from msgspec import structs

from confine.model.paths import within
from confine.model.profile import Access, Profile, Rule, Seed, in_order
from confine.policy.given.tools import catalogue
from confine.policy.needs import SettingsCopy, private_backing
from confine.policy.places import Places, steps_to

_BASES = (".cache", ".config", ".local/share", ".local/state")
_NOT_GIVEN = "a worker has a home of its own, and of yours only what it was given"
_STATE = "tools' caches and installations are there to use, and what the worker changes stays its own"


def top_rules(places: Places, private: str, *, is_readable: bool) -> Iterator[Rule]:
    """`is_readable` says that the profile gives all of the user's home."""
    if places.home == "/" or not os.path.isdir(places.home):
        return
    backing = private_backing(private, "home", places.home)
    if is_readable:
        yield Rule(places.home, Access.READ, "the profile gives all of your home", backing)
        yield Rule(f"{places.home}/.", Access.COPY, _STATE, prefix=True)
    else:
        yield Rule(places.home, Access.CLOSED, _NOT_GIVEN, backing, withheld=True)


def state_folders(places: Places, private: str, profile: Profile) -> list[Rule]:
    """Folders of tools' state that are no dot folders of the home, as when a link or a variable has moved one."""
    tools = catalogue().tools.values()
    folders = [path for name in _BASES for path in places.in_home(name)]
    folders += [path for tool in tools for usual in tool.moved_by.values() for path in tool.locate(places, usual)]
    folders += [f"{places.home}/{name}" for name in (".m2", "Library")]
    found: list[Rule] = []
    for folder in filter(os.path.isdir, dict.fromkeys(folders)):
        *links, real = steps_to(folder)
        around = Profile("", in_order([*profile.rules, *found])) if found else profile
        found += _link_rules(links, around)
        is_dot_folder = real.startswith(f"{places.home}/.")
        if not is_dot_folder and not around.decide(real).of_tools and _may_layer(places, around, real):
            found.append(
                _in_a_home(Rule(real, Access.CLOSED, _NOT_GIVEN, withheld=True, of_tools=True), around, private)
            )
    return found


def tool_rules(places: Places, private: str, profile: Profile) -> Iterator[Rule]:
    """Caches, installations and plain settings, as far as the user has them."""
    bases = {os.path.realpath(path) for name in _BASES for path in places.in_home(name)}
    for tool in catalogue().tools.values():
        kinds: dict[Seed, tuple[str, ...]] = {
            "link": (*tool.installs, *tool.shared), "programs": (*tool.bin, *tool.environments),
            "empty": tool.apps, "clone": tool.caches,
        }  # fmt: skip
        for seed, names in kinds.items():
            for path in filter(os.path.exists, (path for name in names for path in tool.locate(places, name))):
                *links, real = steps_to(path)
                if real in bases or not _is_only_withheld(places, profile, real):
                    continue
                yield from _link_rules(links, profile)
                if _may_layer(places, profile, real) and (os.path.isdir(real) or profile.home_of(real)):
                    yield _in_a_home(Rule(real, Access.COPY, _STATE, seed=seed), profile, private)
                else:
                    yield Rule(real, Access.READ, "a tool's installation or settings")


def settings_rules(copies: Iterable[SettingsCopy], private: str, profile: Profile) -> Iterator[Rule]:
    """A copy stands in for each, unless the profile gives the real one."""
    for copy in copies:
        *links, real = steps_to(copy.path)
        rule = profile.decide(real)
        if rule.access in (Access.READ, Access.COPY) and os.path.exists(real):
            yield from _link_rules(links, profile)
        elif profile.decide(copy.path).withheld and profile.home_of(copy.path):
            reason = "a copy of your settings, without credentials"
            backing = private_backing(private, "settings", copy.path)
            yield Rule(copy.path, Access.PRIVATE, reason, backing, is_settings=True, redacted=copy.is_redacted)


def _in_a_home(rule: Rule, profile: Profile, private: str) -> Rule:
    """A place that lies in no home becomes one."""
    outer = profile.home_of(os.path.dirname(rule.path))
    return rule if outer else structs.replace(rule, backing=private_backing(private, "home", rule.path))


def _is_only_withheld(places: Places, profile: Profile, path: str) -> bool:
    """Whether a tool may be given this. A cache that is a link to the home, or to a secret, gets nothing by it."""
    rule = profile.decide(path)
    is_free = rule.withheld or (rule.access in (Access.READ, Access.COPY) and not rule.by_name)
    return (is_free or (rule.temp and rule.path != path)) and not within(places.home, path)


def _may_layer(places: Places, profile: Profile, path: str) -> bool:
    return _is_only_withheld(places, profile, path) and os.access(path, os.W_OK)


def _link_rules(links: list[str], profile: Profile) -> list[Rule]:
    hidden = (link for link in links if profile.decide(link).withheld or profile.decide(link).temp)
    return [Rule(link, Access.READ, "a link on the way to something that is given") for link in hidden]
