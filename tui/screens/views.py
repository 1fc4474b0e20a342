"""The views that open over the main one, by name."""

from importlib import import_module

from confine.model.shown import Worker
from tui.screens.base import Desk, View

_OF_A_WORKER = ("copies", "projects", "timeline")


def make(name: str, desk: Desk, selected: Worker | None) -> View:
    """`flags` is the `FlagsView` of `flags.py`, which is imported only now."""
    kind = getattr(import_module(f"tui.screens.{name}"), f"{name.title()}View")
    view: View = kind(desk, selected) if name in _OF_A_WORKER else kind(desk)
    return view
