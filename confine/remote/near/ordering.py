"""Turns a spec into an order for a host. For a checkout, that sends the history and the files which it needs."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import structs

from confine.agents import registry
from confine.host import starting
from confine.launch import hidden_checks
from confine.launch.plan import load_profile_spec
from confine.model.errors import CrewError, Refused
from confine.model.paths import within
from confine.model.profile import Access
from confine.model.profile_spec import BUILT_IN, ProfileSpec
from confine.model.shown import Worker
from confine.model.spec import Checkout, Spec
from confine.policy import refusals
from confine.policy.given.rules import build_profile
from confine.policy.needs import Needs
from confine.policy.places import Places
from confine.remote.near import shipping
from confine.remote.near.link import Unconfirmed
from confine.remote.near.sent import Sent, origin_of
from confine.remote.near.ssh_host import SshHost
from confine.remote.wire import Order
from confine.store.records import check_name
from confine.workspace.git import objects
from confine.workspace.git.repository import Repository
from confine.workspace.git.shadow import Shadow
from confine.workspace.make import hiding
from confine.workspace.make.checkout import plan_checkout


def plain_order(places: Places, spec: Spec) -> Order:
    """With its profile, which is read and trusted here, and with nothing of a checkout."""
    profile_spec = None if spec.profile in BUILT_IN else load_profile_spec(places, spec.profile, spec.folder)
    crew = spec.crew and structs.replace(spec.crew, file=origin_of(places, spec.crew.file))
    return Order(spec=structs.replace(spec, host=None, crew=crew), home=places.home, profile_spec=profile_spec)


def draft_order(there: SshHost, spec: Spec) -> Order:
    """For a preview. Sends and records nothing."""
    order = plain_order(there.places, spec)
    if not spec.wants_checkout:
        return order
    checkout, _ = _plan(there, spec)
    check_history(there.places, checkout.repository, _checks_of(spec))
    return structs.replace(
        order, place=shipping.place_of(Repository.at(there.places, checkout.repository), checkout.base)
    )


@contextmanager
def ordering(there: SshHost, specs: list[Spec]) -> Iterator[list[Order]]:
    """For workers that have their names. They are on record here unless it is certain that the host did not act."""
    recorded: list[Sent] = []
    is_asking = False
    try:
        orders = [_prepare(there, spec, recorded) for spec in specs]
        is_asking = True
        yield orders
    except (CrewError, OSError) as error:
        if is_asking and (isinstance(error, Unconfirmed) or len(specs) > 1):
            raise
        for sent in recorded:
            there.register.forget(sent)
        if isinstance(error, Unconfirmed):
            reason = f"{there.name} was lost while the checkout was being sent, so nothing has started."
            raise CrewError(reason, "Start it again.") from None
        raise


@contextmanager
def recording_fork(there: SshHost, source: Worker, name: str) -> Iterator[str | None]:
    """Gives the ticket of a fork that the host is about to make, whose work is for the repository of its source."""
    check_name(name)
    theirs = there.register.of(source)
    if theirs is None or theirs.checkout is None:
        yield None
        return
    checkout = structs.replace(theirs.checkout, branch=f"crew/{name}", worker=there.full(name))
    sent = structs.replace(theirs, name=name, ticket=os.urandom(16).hex(), checkout=checkout, sources=(source.name,))
    there.register.add(sent)
    try:
        copy = there.checkout_of(sent)
        copy.begin(checkout)
        with there.checkout_of(theirs).shadow(theirs.checkout) as old, copy.shadow(checkout) as new:
            # The host's own commits are not here for this worker, so it has to send them again.
            new.notes.shared = objects.present(new.git, old.notes.shared)
            new.notes.brought, new.notes.fingerprints = old.notes.brought, old.notes.fingerprints
            new.save()
        yield sent.ticket
    except (CrewError, OSError) as error:
        if not isinstance(error, Unconfirmed):
            there.register.forget(sent)
        raise


def _prepare(there: SshHost, spec: Spec, recorded: list[Sent]) -> Order:
    places, ticket = there.places, os.urandom(16).hex()
    check_name(spec.name)
    order = plain_order(places, structs.replace(starting.with_warnings(places, spec), ticket=ticket))
    sent = Sent(
        name=spec.name, ticket=ticket, task=spec.task, crew=spec.crew.file if spec.crew else None, sources=spec.sources
    )
    if not spec.wants_checkout:
        recorded.append(sent)
        there.register.add(sent)
        return order

    checkout, commits = _plan(there, spec)
    profile_spec = order.profile_spec or BUILT_IN[spec.profile]
    may_read = _reader(places, spec, profile_spec)
    sent = structs.replace(sent, checkout=checkout, checks=_checks_of(spec), profile_spec=profile_spec)
    check_history(places, checkout.repository, sent.checks)
    recorded.append(sent)
    copy = there.checkout_of(sent)
    there.register.add(sent)
    copy.begin(checkout)
    with copy.shadow(checkout) as shadow:
        shipping.push(there.link, shadow, [checkout.base, *commits.values()], named=True)
        copied = shipping.send_files(there.link, shadow, may_read)
        place = shipping.place_of(shadow.need_repository(), checkout.base)
        there.register.add(structs.replace(sent, warnings=tuple(_left_here(shadow, there.name))))
    sources = [commits.get(source) or there.short(source) for source in spec.sources] or [checkout.base]
    spec = order.spec.with_sources(sources)
    return structs.replace(order, spec=spec, place=place, subfolder=checkout.subfolder, copied_files=copied)


def _plan(there: SshHost, spec: Spec) -> tuple[Checkout, dict[str, str]]:
    """Its checkout, and the commit of each source that is no worker of that host. Raises Refused."""
    folder = refusals.resolve_folder(there.places, spec.folder)
    references = [source for source in spec.sources if not source.startswith(there.full(""))]
    try:
        planned = [plan_checkout(there.places, folder, spec.name, start) for start in references or [""]]
    except CrewError as error:
        raise Refused("checkout_failed", error.reason, error.fix, folder) from None
    commits = {reference: checkout.base for reference, checkout in zip(references, planned, strict=False)}
    return structs.replace(planned[0], worker=there.full(spec.name), title=spec.title), commits


def check_history(places: Places, folder: str, own: str | None) -> None:
    """Raises Refused if the history that is to be sent holds hidden checks: those in `own`, or of a crew at work."""
    at_work = [path for path, is_at_work in hidden_checks.crew_files(places).items() if is_at_work]
    for path in filter(None, (own, *at_work)):
        if (
            hiding.is_in_history(places, path)
            and hiding.object_store(places, path) == Repository(places, folder).objects
        ):
            reason = f"The checks can't be hidden: {path} is in git's history, which would be sent."
            raise Refused("check_not_hidden", reason, "Keep the crew file outside the repository, or untracked.", path)


def _checks_of(spec: Spec) -> str | None:
    return spec.crew.file if spec.crew and spec.crew.has_checks else None


def _reader(places: Places, spec: Spec, profile_spec: ProfileSpec) -> Callable[[str], bool]:
    """Which of the user's files the worker could read if it ran here."""
    folder = os.path.realpath(spec.folder)
    known = filter(None, (_checks_of(spec), *hidden_checks.crew_files(places)))
    checks = tuple(found for path in known for found in hiding.with_backups(path))
    closed = tuple(registry.closed_to_all(places, folder))
    needs = Needs(folder=folder, private=f"{places.data}/private/{spec.name}", closed=closed, hidden=checks)
    scripts = tuple(path for path in hidden_checks.scripts(places) if not within(folder, path))
    needs = structs.replace(needs, check_scripts=scripts)
    profile = build_profile(places, structs.replace(profile_spec, writes_folder=False, writable=()), needs)
    return lambda path: profile.decide(path).access is not Access.CLOSED


def _left_here(shadow: Shadow, host: str) -> Iterator[str]:
    git, base = shadow.git, shadow.checkout.base
    if git.maybe("cat-file", "-e", f"{base}:.gitmodules") is not None:
        yield f"Submodules are not sent to {host}. To have them, put git submodule update --init in the set-up line."
    for neighbour in shadow.checkout.beside:
        yield f"{neighbour.name} is not sent to {host}, so the checkout there lacks it."
    if "filter=" in (git.maybe("cat-file", "blob", f"{base}:.gitattributes") or ""):
        yield f"On {host}, files under a git filter are as git stores them: LFS pointers, or encrypted."
