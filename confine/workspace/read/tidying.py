"""Keeps a shadow from growing with each version of the work that it has ever read."""

import os
import re

from confine import files
from confine.workspace.git import objects, packing
from confine.workspace.git.shadow import Shadow
from confine.workspace.read.review_cache import ReviewCache
from confine.workspace.summary import read_unlanded

_OBJECT_ID = re.compile(rb"\b[0-9a-f]{40}(?:[0-9a-f]{24})?\b")


def drop_old_work(shadow: Shadow, unlanded: str, tree: str) -> None:
    """All that its notes or a review name stays, and what would land. Work from another machine stays whole."""
    notes, git = shadow.notes, shadow.git
    if notes.told or not packing.has_outgrown(shadow.objects, notes.settled):
        return
    named = {name.decode() for name in _OBJECT_ID.findall(files.encode((notes, shadow.checkout)))}
    offered = read_unlanded(unlanded).get(os.path.dirname(shadow.paths.shadow))
    also = (tree, offered.commit if offered else "")
    wanted = objects.present(git, filter(None, (*named, *also, *ReviewCache(shadow.paths.shadow).trees())))
    notes.settled = packing.compact(git, shadow.objects, packing.reached(git, wanted, notes.given_commits))
    shadow.save()
