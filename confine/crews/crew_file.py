"""Reads a crew file into specs. The whole file is checked before anything starts."""

import graphlib
import os
from collections.abc import Callable

from msgspec import structs

from confine.agents.engines import ENGINES, PERMISSION_MODES, capabilities_of
from confine.host.starting import check_request, copies_of, no_hosts, with_checkout_chosen
from confine.host.workers import check_message
from confine.launch import hidden_checks
from confine.model.errors import CrewError
from confine.model.paths import within
from confine.model.profile_spec import BUILT_IN, is_path
from confine.model.spec import ANY_HOST, MOST_COPIES, MOST_RETRIES, MOST_TOKENS, THIS_HOST, Caps, Crew, Spec
from confine.model.text import parse_seconds
from confine.policy import trust
from confine.policy.config import profile_files, toml_file
from confine.policy.config.hosts_file import load_hosts
from confine.policy.config.toml_file import Table
from confine.policy.git import Git
from confine.policy.places import Places
from confine.store.records import check_name

MOST_WORKERS = 256
_SHARED_KEYS = (
    "engine", "agent", "model", "profile", "folder", "permission_mode", "checkout", "from", "max_cost", "max_time",
    "max_tokens", "retries", "feedback", "host",
)  # fmt: skip


def together(specs: list[Spec]) -> list[list[Spec]]:
    """Groups that must share a machine: those that wait for each other, or all if they share a cap.

    Nothing of crew's runs between machines while the person is away.
    """
    crew = specs[0].crew
    if crew and crew.caps != Caps():
        return [specs]
    groups: list[list[Spec]] = []
    for spec in specs:  # each comes after those that it waits for
        linked = [group for group in groups if any(other.name in spec.after for other in group)]
        groups = [group for group in groups if group not in linked]
        groups.append([*(other for group in linked for other in group), spec])
    return groups


def check_placing(specs: list[Spec], path: str) -> None:
    hosts = {spec.name: spec.host for spec in specs}
    for spec in specs:
        for name in spec.after:
            if hosts[name] != spec.host:
                reason = f"{path}: {spec.name} waits for {name}, which has another host."
                fix = f"Give both the same host. Or once {name} is done, use crew start --from, which crosses machines."
                raise CrewError(reason, fix)
    crew = specs[0].crew
    if crew and crew.caps != Caps() and len(set(hosts.values())) > 1:
        reason = f"{path}: the crew has a cap, which no machine could hold for workers on another."
        raise CrewError(reason, "Move the caps under [defaults], or give all workers the same host.")


def load_crew(places: Places, path: str) -> list[Spec]:
    """The workers of a crew file that may be used, each after those it waits for."""
    path = os.path.realpath(path)
    content = toml_file.read_bytes(path)
    specs = read_crew(places, path, content)
    home = os.path.dirname(path)
    for spec in specs:
        widening = None
        if not within(os.path.realpath(spec.folder), home):
            widening = f"the folder {spec.folder}"
        elif spec.profile not in BUILT_IN:
            widening = f"the profile {spec.profile}"
        elif outside := [path for path in read_by_check(places, spec) if not within(path, home)]:
            widening = f"a check that reads {outside[0]}"
        if widening and not _is_trusted(places, path, content, specs):
            reason = f"{path} gives {spec.name} {widening}, and it came with a repository or a worker could edit it."
            raise CrewError(reason, f"Read it, then run: crew accept {path}")
    return specs


def read_by_check(places: Places, spec: Spec) -> tuple[str, ...]:
    """The check runs the worker's code, so what it can read is given to that code."""
    found = hidden_checks.with_check_files(places, spec).check_files
    return found.opened if found else ()


def _is_trusted(places: Places, path: str, content: bytes, specs: list[Spec]) -> bool:
    if trust.is_accepted(places, path, content):
        return True
    parent, name = os.path.split(path)
    tracked = Git(places, parent, own_config=True).maybe("ls-files", "--", name)
    folders = [os.path.realpath(spec.folder) for spec in specs if not spec.wants_checkout]
    return not tracked and not trust.workers_could_edit(places, path, folders)


def read_crew(places: Places, path: str, content: bytes) -> list[Spec]:
    top = toml_file.parse(path, content)
    top.allow_only(("limit", "max_cost", "max_time", "max_tokens", "defaults", "workers"))
    defaults, workers = top.table("defaults"), top.table("workers")
    defaults.allow_only(_SHARED_KEYS)
    if not 0 < len(workers.values) <= MOST_WORKERS:
        raise top.error(
            "workers", f"must hold from 1 to {MOST_WORKERS} workers", "Add a [workers.NAME] table with a task."
        )
    tables = {name: Table(workers.table(name).values, f"{path}, [workers.{name}]") for name in workers.values}
    limit = top.number("limit")
    if limit is not None and not limit.is_integer():
        raise top.error("limit", "must be a whole number", "Write limit = 2.")
    has_checks = any(table.text("check") for table in tables.values())
    crew = Crew(path, int(limit) if limit else None, _caps(lambda key: top), has_checks)
    groups = {name: _copies(_spec(places, crew, name, table, defaults), table) for name, table in tables.items()}
    specs: dict[str, Spec] = {}
    for name, group in groups.items():
        for spec in group:
            if spec.copy_of and spec.name in groups:
                raise tables[name].error("copies", f"would make a second {spec.name}", "Rename one of the two.")
            specs[spec.name], tables[spec.name] = spec, tables[name]
    if len(specs) > MOST_WORKERS:
        raise top.error("workers", f"has more than {MOST_WORKERS} with their copies", "Use fewer.")
    named = groups | {name: [spec] for name, spec in specs.items()}
    specs = {name: _in_order(spec, tables[name], named) for name, spec in specs.items()}
    try:
        order = list(graphlib.TopologicalSorter({name: spec.after for name, spec in specs.items()}).static_order())
    except graphlib.CycleError as error:
        circle = error.args[1]
        key = "after" if "after" in tables[circle[0]].values else "from"
        raise tables[circle[0]].error(key, f"goes in a circle: {' → '.join(circle)}", "Break the circle.") from None
    ordered = [specs[name] for name in order]
    check_placing(ordered, path)
    return ordered


def _copies(spec: Spec, own: Table) -> list[Spec]:
    count = own.whole_number("copies", 1, MOST_COPIES)
    if count and own.switch("checkout") is False:
        raise own.error("copies", "needs a checkout for each", "Take out checkout = false.")
    try:
        check_request(spec)
        return copies_of(spec, count) if count else [spec]
    except CrewError as error:
        raise CrewError(f"{own.place}: {error.reason}", error.fix) from None


def _in_order(spec: Spec, own: Table, named: dict[str, list[Spec]]) -> Spec:
    """With all that it waits for in `after`. `named` has the workers that each name in the file stands for."""
    for name in spec.after:
        if name not in named:
            raise own.error("after", f"names no worker {name!r}", toml_file.nearest(name, named))
    # Under [defaults], `from` also reaches the worker that it names. For that one it means a branch.
    sources = [name for name in spec.sources if name in named and name not in (spec.name, spec.copy_of)]
    for name in sources:
        first = named[name][0]
        if first.name != name:
            raise own.error("from", f"names {name}, which has copies", f'Name one of them: from = "{first.name}"')
        if not first.wants_checkout:
            raise own.error("from", f"names {name}, which has no checkout", f"Give {name} checkout = true.")
    earlier = [other.name for name in (*spec.after, *sources) for other in named[name]]
    return structs.replace(spec, after=tuple(dict.fromkeys(earlier)))


def _spec(places: Places, crew: Crew, name: str, own: Table, defaults: Table) -> Spec:
    def holder(key: str) -> Table:
        return own if key in own.values else defaults

    own.allow_only((*_SHARED_KEYS, "task", "after", "check", "copies"))
    task = own.text("task") or ""
    try:
        check_name(name)
        check_message(task)
    except CrewError as error:
        raise CrewError(f"{own.place}: {error.reason}", error.fix) from None
    engine, agent = holder("engine").text("engine", ENGINES) or "claude", holder("agent").text("agent")
    if engine == "acp" and not agent:
        raise own.error("agent", "is missing, and the acp engine needs it", 'Write agent = "gemini --acp".')
    home = os.path.dirname(crew.file)
    folder = places.expand((holder("folder").text("folder") or ".").strip(), home)
    profile = (holder("profile").text("profile") or "default").strip()
    if profile not in BUILT_IN:
        try:
            profile = profile_files.locate(places, profile, home if is_path(profile) else folder)
            profile_files.read_profile(places, profile, toml_file.read_bytes(profile))
        except CrewError as error:
            raise CrewError(f"{holder('profile').place}: {error.reason}", error.fix) from None
    sources = () if holder("from").values.get("from") == "" else tuple(dict.fromkeys(holder("from").texts("from")))
    check, retries = own.text("check") or None, holder("retries").whole_number("retries", 0, MOST_RETRIES) or 0
    spec = Spec(
        name=name,
        folder=folder,
        task=task,
        engine=engine,
        agent=agent,
        profile=profile,
        model=own.text("model") if "model" in own.values else _default_model(defaults, engine),
        permission_mode=holder("permission_mode").text("permission_mode", PERMISSION_MODES),
        start_from=sources[0] if sources else None,
        also_from=sources[1:],
        check=check,
        feedback=bool(holder("feedback").switch("feedback")),
        caps=_caps(holder),
        crew=crew,
        after=own.texts("after"),
        host=_host(places, holder("host")),
    )
    checkout = holder("checkout").switch("checkout")
    spec = with_checkout_chosen(places, spec, True if checkout is None and "copies" in own.values else checkout)
    return structs.replace(spec, retries=retries if spec.has_check or "retries" in own.values else 0)


def _host(places: Places, table: Table) -> str | None:
    host = (table.text("host") or THIS_HOST).strip()
    if host == THIS_HOST:
        return None
    names = [address.name for address in load_hosts(places)] if os.path.lexists(places.hosts_file) else []
    if not names:
        raise table.error("host", f"can't be {host!r}, since {places.hosts_file} names no host", no_hosts(places).fix)
    if host not in (*names, ANY_HOST):
        raise table.error("host", f"can't be {host!r}", toml_file.nearest(host, [*names, ANY_HOST, THIS_HOST]))
    return host


def _default_model(defaults: Table, engine: str) -> str | None:
    """One engine's models mean nothing to another."""
    model, usual = defaults.text("model"), defaults.text("engine", ENGINES) or "claude"
    meant_for = usual if capabilities_of(usual).models else "claude"
    return model if engine == meant_for else None


def _caps(holder: Callable[[str], Table]) -> Caps:
    for_time, tokens = holder("max_time"), holder("max_tokens").whole_number("max_tokens", 1, MOST_TOKENS)
    written = for_time.values.get("max_time")
    time = None if written is None else parse_seconds(str(written))
    if written is not None and time is None:
        raise for_time.error("max_time", f"can't be {written!r}", 'Write seconds, or text such as "30m" or "2h".')
    return Caps(holder("max_cost").number("max_cost"), time, tokens)
