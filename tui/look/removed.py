"""Words for removed workers."""

from confine.model.changes import name_some
from confine.model.removed import Archived, Restored
from tui.look import words


def facts(archived: Archived) -> list[tuple[str, str]]:
    """What there is to say beyond `words.facts`."""
    removed, receipt = archived.removed, archived.receipt
    lines = [
        ("removed", f"{words.clock(removed.time)}, as {removed.reference}"),
        ("commits", "\n".join(receipt.commits) if receipt else ""),
        ("tests", f"it changed {name_some(receipt.tests)}" if receipt and receipt.tests else ""),
        ("left out", name_some(archived.left_out) if archived.left_out else ""),
    ]
    return [(label, value) for label, value in lines if value]


def of_restore(restored: Restored) -> str:
    name = restored.worker.name
    said = [f"Restored it as {name}." if restored.was_renamed else f"Restored {name}."]
    if restored.left_out:
        said.append(f"Not kept, and to be made again: {name_some(restored.left_out, 4)}.")
    if restored.sets_up_again:
        said.append("The set-up line runs at its next start.")
    return " ".join(said)
