"""A checkout that starts from several pieces of work, which conflict: the worker's first job is to mend that."""

import shlex

from confine.keeper.errand import run_line
from confine.model.changes import name_some
from confine.model.errors import CrewError
from confine.model.events import Message
from confine.policy.places import Places
from confine.policy.session import new_session_id
from confine.store.records import Record


def begin_merging(places: Places, record: Record) -> Message | None:
    """Blocks. Leaves a merge open, so that nothing can land until it is resolved. Returns what to tell the worker.

    This comes after the set-up line, which conflict markers would break. It is safe to do again.
    """
    spec = record.spec()
    if spec.launched or spec.checkout is None or not spec.checkout.unmerged:
        return None
    first, *later = spec.checkout.unmerged
    is_open = "git rev-parse -q --verify MERGE_HEAD"
    title = shlex.quote(f"Merge the work of {first.name}")
    merge = f"git merge -q --no-ff --no-commit --no-verify-signatures -m {title} {first.commit}"
    code, output = run_line(places, record, f"{is_open} || {merge} || {is_open}")
    if code:
        reason = f"git could not merge the work of {first.name}: {' '.join(output.split())[-400:]}"
        raise CrewError(reason, f"Mend that in crew shell {spec.name}, then resume.")
    steps = [
        f"Before your task: I began to merge the work of {first.name} into your branch, and these files conflict: "
        f"{name_some(first.conflicts, 200)}. Resolve them so that both changes keep their purpose, and commit.",
        *(f"Then do the same for the work of {left.name}: git merge {left.commit}" for left in later),
    ]
    return Message(new_session_id(), "\n".join(steps))
