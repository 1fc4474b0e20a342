"""The views that open over the main one, by name."""

from collections.abc import Callable

from confine.model.shown import Worker
from tui.screens.activity import ActivityView
from tui.screens.allowances import AllowancesView
from tui.screens.archive import ArchiveView
from tui.screens.base import Desk, View
from tui.screens.copies import CopiesView
from tui.screens.flags import FlagsView
from tui.screens.projects import ProjectsView
from tui.screens.refusals import RefusalsView
from tui.screens.tiles import TilesView
from tui.screens.timeline import TimelineView


def make(name: str, desk: Desk, selected: Worker | None) -> View:
    makers: dict[str, Callable[[], View]] = {
        "activity": lambda: ActivityView(desk),
        "allowances": lambda: AllowancesView(desk),
        "archive": lambda: ArchiveView(desk),
        "copies": lambda: CopiesView(desk, selected),
        "flags": lambda: FlagsView(desk),
        "projects": lambda: ProjectsView(desk, selected),
        "refusals": lambda: RefusalsView(desk),
        "tiles": lambda: TilesView(desk),
        "timeline": lambda: TimelineView(desk, selected),
    }
    return makers[name]()
