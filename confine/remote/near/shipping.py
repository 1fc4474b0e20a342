"""Moves history and files between this machine and a host, in pieces that can be sent again after a cut."""

import os
import tarfile
import tempfile
from collections.abc import Callable

from msgspec import structs

from confine import files
from confine.model.errors import CrewError, Refused
from confine.model.spec import Checkout
from confine.model.status import Status
from confine.policy.git import Stream
from confine.policy.places import Places
from confine.remote import wire
from confine.remote.far.service import Service
from confine.remote.near.connection import garbled
from confine.remote.near.link import Link
from confine.remote.near.sent import origin_of
from confine.workspace.git import blobs, objects
from confine.workspace.git.checkout_paths import OBJECT_ID, read_text
from confine.workspace.git.repository import Repository
from confine.workspace.git.shadow import Shadow
from confine.workspace.make import project
from confine.workspace.make.checkout import plan_checkout
from confine.workspace.read import fetched
from confine.workspace.remote_checkout import RemoteCheckout
from confine.workspace.workspace import Workspace

MOST_FETCHED = 2 * 2**30


def place_of(repository: Repository, commit: str) -> wire.Place:
    common, top = (origin_of(repository.places, path) for path in (repository.common, repository.top))
    return wire.Place(common, top, blobs.hash_of(commit))


def push(link: Link, shadow: Shadow, commits: list[str], *, named: bool) -> None:
    """Send these commits, the user's current branch and its tags. No other branch leaves this machine.

    The host takes what is `named` for the user's own, and so would not stop a removal for the sake of it.
    """
    repository, checkout = shadow.need_repository(), shadow.checkout
    place, target, branch = place_of(repository, checkout.base), shadow.target(), shadow.target_branch()
    tags = repository.git("for-each-ref", f"--merged={target}", "--format=%(refname) %(objectname)", "refs/tags")
    refs = {name: value for name, _, value in (line.partition(" ") for line in tags.split("\n") if line)}
    refs |= {f"refs/crew/sent/{commit}": commit for commit in (target, *(commits if named else ()))}
    refs |= {f"refs/heads/{branch}": target} if branch else {}
    tips = list(filter(OBJECT_ID.fullmatch, link.call(Service.mirror_tips, place)))
    with tempfile.TemporaryFile(dir=shadow.paths.shadow, buffering=0) as pack:
        count = objects.write_pack(shadow.git, {*refs.values(), *commits}, tips, pack)
        transfer = _upload(link, pack) if count else None
    shadow.notes.shared = list(dict.fromkeys([*shadow.notes.shared, target, *commits]))
    shadow.save()
    order = wire.Push(
        place=place,
        pack=transfer,
        refs=refs,
        head=f"refs/heads/{branch}" if branch else target,
        shallow=shadow.shallow_commits(),
        excludes=_excludes(shadow),
        attributes=read_text(f"{repository.common}/info/attributes"),
        identity=repository.identity,
        setup=project.setup_line(repository, checkout.base),
        teardown=project.users_project(repository, checkout.base).teardown,
        run=project.run_line(repository.top),
    )
    link.call(Service.take_push, order)


def _excludes(shadow: Shadow) -> str:
    """What the user's git ignores must not come back as work."""
    own = shadow.in_folder(shadow.paths.folder, shadow.index)("config", "core.excludesFile")
    return f"{read_text(own)}\n{read_text(f'{shadow.need_repository().common}/info/exclude')}"


def send_files(link: Link, shadow: Shadow, may_read: Callable[[str], bool]) -> str | None:
    """The untracked files that a checkout gets. Returns their transfer, if there are any."""
    repository, folder = shadow.need_repository(), f"{shadow.paths.shadow}/outgoing"
    asked = project.load_project(shadow.places, repository.top)
    wanted = project.files_to_bring(repository, asked, shadow.checkout.subfolder)
    try:
        brought = project.bring(repository.top, wanted, folder, may_read)
        if not brought:
            return None
        shadow.notes.brought = brought
        shadow.notes.fingerprints = project.fingerprints(folder, brought, shadow.checkout.base)
        shadow.save()
        with tempfile.TemporaryFile(dir=shadow.paths.shadow) as packed:
            with tarfile.open(fileobj=packed, mode="w") as archive:
                for path in brought:
                    archive.add(f"{folder}/{path}", path, filter=_without_owner)
            packed.seek(0)
            return _upload(link, packed)
    finally:
        files.remove(folder)


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def _upload(link: Link, file: Stream) -> str:
    transfer, offset = os.urandom(16).hex(), 0
    try:
        while data := file.read(wire.CHUNK):
            link.call(Service.put, transfer, offset, data)
            offset += len(data)
    except KeyboardInterrupt:
        link.mention(Service.drop, transfer)
        raise
    return transfer


def fetch(link: Link, copy: RemoteCheckout, shadow: Shadow, name: str) -> wire.Packed:
    """Bring this machine's copy of the work up to the checkout as it is now."""
    have = copy.fetched_id
    packed = link.call(Service.pack_work, name, f"{link.name}:{name}", have, shadow.notes.shared)
    if packed.transfer is None:
        return structs.replace(packed, work_id=have)
    if not OBJECT_ID.fullmatch(packed.commit):
        raise garbled(link.name, wire.Garbled("a commit's name is not one"))
    with tempfile.TemporaryFile(dir=shadow.paths.shadow) as pack:
        while True:
            data = link.call(Service.get, packed.transfer, pack.tell())
            pack.write(data)
            if pack.tell() > MOST_FETCHED:
                reason = f"The work of {link.name}:{name} is larger than {MOST_FETCHED // 2**30} GiB."
                raise CrewError(reason, "Have the worker delete or ignore what is not source.")
            if len(data) < wire.CHUNK:
                break
        link.mention(Service.drop, packed.transfer)
        pack.seek(0)
        told = fetched.unwrap(shadow, pack, packed.commit)
    state = {key: getattr(packed, key) for key in ("unfinished", "unresolved", "nested")}
    copy.take(shadow, structs.replace(told, **state), packed.work_id)
    return packed


def hand_over(places: Places, status: Status, workspace: Workspace, checkout: Checkout, folder: str) -> str:
    """Lets a checkout on another machine start from this work. Raises Refused.

    Returns a commit of the work, which the repository at `folder` then has, under no name.
    """
    if status.is_busy:
        reason = f"{status.name} is still {status.state}, and a worker can wait only for one on its own machine."
        raise Refused("checkout_failed", reason, f"Start both on one machine, or first run: crew wait {status.name}")
    try:
        start = workspace.offer(checkout, plan_checkout(places, folder, ""))
        assert start.holder is not None
        repository, shadow = Repository(places, folder), start.holder
        objects.send(shadow.git, repository.git, [start.commit], repository.tips(), shadow.paths.shadow, "--strict")
    except CrewError as error:
        raise Refused("checkout_failed", error.reason, error.fix) from None
    return start.commit
