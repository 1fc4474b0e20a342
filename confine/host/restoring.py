"""Brings a worker back from the archive, so that a restore that is cut off is finished by the next command.

The record goes back first, since that takes the name in one step. It carries a mark that says where the rest is.
"""

import errno
import itertools
import os
import time
from contextlib import suppress

from msgspec import structs

from confine import files
from confine.agents import engines, registry
from confine.agents.base import Copying, Home
from confine.launch.checkout import workspace_of
from confine.model.errors import CrewError
from confine.model.spec import Spec
from confine.model.turns import Said
from confine.policy import conversations
from confine.policy.conversations import Session
from confine.policy.places import read_link
from confine.store import archive, disk
from confine.store.archive import Entry
from confine.store.records import Record, Store
from confine.workspace import summary

POINTER = ".restore"


def restore(entry: Entry, name: str) -> None:
    places, kept = entry.places, entry.record
    record = Record(places, name)
    with entry.held():
        spec = kept.spec()
        if os.path.lexists(record.folder) or (spec.wants_checkout and os.path.lexists(f"{places.checkouts}/{name}")):
            raise _taken(name)
        if spec.checkout and os.path.isdir(entry.checkout):
            from confine.workspace.archiving import ArchivedCheckout  # git

            ArchivedCheckout(places, entry.checkout, kept.private, spec.checkout).fill_in()
        if spec.name != name:
            _rename(kept, spec, name)
        for path in (kept.removal_mark, _mark(kept), summary.summary_path(kept.private)):
            files.remove(path)
        os.symlink(entry.key, _mark(kept))
        pointer = f"{places.data}/unfinished/{name}{POINTER}"
        files.make_private_folder(os.path.dirname(pointer))
        open(pointer, "wb").close()
        Store(places).create()
        try:
            os.rename(kept.folder, record.folder)
        except OSError as error:
            raise _taken(name) if error.errno in (errno.ENOTEMPTY, errno.EEXIST) else error from None
        open(pointer, "wb").close()  # another command may have found it leading nowhere
        finish(record)
        files.remove(pointer)


def is_unfinished(record: Record) -> bool:
    return os.path.lexists(_mark(record))


def finish(record: Record) -> None:
    """With the worker's lock held. Safe to do again."""
    places = record.places
    entry = archive.from_key(places, read_link(_mark(record)))
    if entry is None:
        return
    spec, kept = record.spec(), entry.record
    if os.path.isdir(kept.private):
        files.remove(record.private)  # a command that came in between may have made it
    disk.move(kept.private, record.private)
    if sent_files := record.sent_files(spec):
        disk.move(entry.sent_files, sent_files)
    if spec.checkout and record.name != entry.name:
        from confine.workspace.archiving import ArchivedCheckout  # git

        ArchivedCheckout(places, entry.checkout, record.private, spec.checkout).rename(entry.name, record.name)
    if record.name != entry.name and spec.launched:
        old_folder = _moved(record, spec.folder, record.name, entry.name) if spec.checkout else spec.folder
        _bring_conversation(record, spec, old_folder)
    if os.path.isdir(entry.checkout):
        workspace_of(places, record).take_back(entry.checkout)
    if not entry.exists():
        files.remove(entry.checkout)
        files.remove(entry.folder)
    files.remove(_mark(record))


def free_name(store: Store, name: str) -> str:
    """Its own, unless another worker has that by now."""
    others = (f"{name[:32]}-restored{number if number > 1 else ''}" for number in itertools.count(1))
    return next(each for each in itertools.chain([name], others) if not os.path.lexists(store.record(each).folder))


def _rename(kept: Record, spec: Spec, name: str) -> None:
    """The spec comes last, so that this is done again if it is cut off. The branch keeps its name."""
    folder = _moved(kept, spec.folder, spec.name, name) if spec.checkout else spec.folder
    if flags := kept.flags():
        files.save(kept.flags_path, [structs.replace(flag, worker=name) for flag in flags])
    if status := kept.stored_status():
        prepared = status.prepared_folders and Session.of(kept.places, folder, "").prepared_folders
        refusals = [structs.replace(refusal, worker=name) for refusal in status.refusals]
        renamed = structs.replace(status, name=name, folder=folder, prepared_folders=prepared, refusals=refusals)
        files.save(kept.status_path, renamed)
    checkout = spec.checkout and structs.replace(spec.checkout, worker=name)
    files.save(kept.spec_path, structs.replace(spec, name=name, folder=folder, checkout=checkout))


def _moved(record: Record, folder: str, old: str, new: str) -> str:
    """A folder in the checkout of one name, as it is under another."""
    top = record.places.checkouts
    return f"{top}/{new}{folder.removeprefix(f'{top}/{old}')}"


def _bring_conversation(record: Record, spec: Spec, old_folder: str) -> None:
    """For a worker with a new name. What its agent has saved is full of the paths that it had before."""
    status = record.stored_status()
    if status is None or not engines.converses(spec.engine, foreground=bool(spec.argv)):
        return
    if old_folder != spec.folder:
        _move_transcripts(record, spec, old_folder)
        moved = f"[From crew] Your files have moved to {spec.folder}. {old_folder} is closed to you."
        earlier = (files.load(record.news_path, str) or "").removesuffix(moved)
        files.save(record.news_path, f"{earlier.rstrip()}\n{moved}".lstrip())
        files.save(record.moved_path, moved)
    if status.session_id and not conversations.files_of(record.places, status.session_id):
        homes = Home(old_folder, record.private), Home(spec.folder, record.private)
        copying = Copying(record.places, Said(status.session_id, time.time()), *homes)
        if copy := registry.agent_class(spec.engine).copy_conversation(copying):
            files.save(record.spec_path, structs.replace(spec, session_id=copy))
            earlier_ids = [*status.earlier_session_ids, status.session_id]
            files.save(record.status_path, structs.replace(status, session_id=copy, earlier_session_ids=earlier_ids))


def _move_transcripts(record: Record, spec: Spec, old_folder: str) -> None:
    """Claude looks for a conversation under the name of the folder that it starts in."""
    places, status = record.places, record.stored_status()
    for session_id in filter(None, (spec.session_id, *(status.earlier_session_ids if status else ()))):
        old, new = Session.of(places, old_folder, session_id), Session.of(places, spec.folder, session_id)
        if conversations.is_session_id(session_id) and os.path.lexists(old.transcript):
            for session in (old, new):
                conversations.check_config(places, session)
            files.make_private_folder(new.project)
            with suppress(FileNotFoundError):
                os.rename(old.side_folder, new.side_folder)
            os.rename(old.transcript, new.transcript)


def _taken(name: str) -> CrewError:
    return CrewError(f"The name {name} is taken.", "Choose another with --name.")


def _mark(record: Record) -> str:
    return f"{record.folder}/restoring"
