"""Reads a crew file into specs. The whole file is checked before anything starts."""

import graphlib
import os

from confine.agents.registry import ENGINES, PERMISSION_MODES
from confine.host.client import check_message
from confine.model.errors import CrewError
from confine.model.paths import within
from confine.model.shape import BUILT_IN, is_path
from confine.model.spec import Caps, Crew, Spec
from confine.model.text import parse_seconds
from confine.policy import profile_files, toml_file, trust
from confine.policy.places import Places
from confine.policy.toml_file import Table
from confine.store.records import check_name
from confine.workspace.git import Git

MOST_WORKERS = 256
_SHARED_KEYS = (
    "engine", "agent", "model", "profile", "folder", "permission_mode", "checkout", "from", "max_cost", "max_time",
)  # fmt: skip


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
        if widening and not _is_trusted(places, path, content, specs):
            reason = f"{path} gives {spec.name} {widening}, and it came with a repository or a worker could edit it."
            raise CrewError(reason, f"Read it, then run: crew accept {path}")
    return specs


def _is_trusted(places: Places, path: str, content: bytes, specs: list[Spec]) -> bool:
    if trust.is_accepted(places, path, content):
        return True
    parent, name = os.path.split(path)
    tracked = Git(places, parent, own_config=True).maybe("ls-files", "--", name)
    folders = [os.path.realpath(spec.folder) for spec in specs if not spec.wants_checkout]
    return not tracked and not trust.workers_could_edit(places, path, folders)


def read_crew(places: Places, path: str, content: bytes) -> list[Spec]:
    top = toml_file.parse(path, content)
    top.allow_only(("limit", "max_cost", "max_time", "defaults", "workers"))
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
    crew = Crew(path, int(limit) if limit else None, _caps(top, top), has_checks)
    specs = {name: _spec(places, crew, name, table, defaults) for name, table in tables.items()}

    for name, spec in specs.items():
        for earlier in spec.after:
            if earlier not in specs:
                raise tables[name].error("after", f"names no worker {earlier!r}", toml_file.nearest(earlier, specs))
    try:
        order = list(graphlib.TopologicalSorter({name: spec.after for name, spec in specs.items()}).static_order())
    except graphlib.CycleError as error:
        circle = error.args[1]
        raise tables[circle[0]].error("after", f"goes in a circle: {' → '.join(circle)}", "Break the circle.") from None
    return [specs[name] for name in order]


def _spec(places: Places, crew: Crew, name: str, own: Table, defaults: Table) -> Spec:
    def holder(key: str) -> Table:
        return own if key in own.values else defaults

    own.allow_only((*_SHARED_KEYS, "task", "after", "check"))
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
            profile_files.read_shape(places, profile, toml_file.read_bytes(profile))
        except CrewError as error:
            raise CrewError(f"{holder('profile').place}: {error.reason}", error.fix) from None
    return Spec(
        name=name,
        folder=folder,
        task=task,
        engine=engine,
        agent=agent,
        profile=profile,
        model=holder("model").text("model"),
        permission_mode=holder("permission_mode").text("permission_mode", PERMISSION_MODES),
        wants_checkout=bool(holder("checkout").switch("checkout") or holder("from").text("from")),
        start_from=holder("from").text("from") or None,
        check=own.text("check") or None,
        caps=_caps(holder("max_cost"), holder("max_time")),
        crew=crew,
        after=own.texts("after"),
    )


def _caps(for_cost: Table, for_time: Table) -> Caps:
    written = for_time.values.get("max_time")
    time = None if written is None else parse_seconds(str(written))
    if written is not None and time is None:
        raise for_time.error("max_time", f"can't be {written!r}", 'Write seconds, or text such as "30m" or "2h".')
    return Caps(for_cost.number("max_cost"), time)
