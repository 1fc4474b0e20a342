"""Reads the user's own settings, `config.toml`."""

import os

from msgspec import Struct

from confine.policy.config import toml_file
from confine.policy.places import Places

_KEEP_DAYS, _MOST_DAYS = 30, 36_500


class Settings(Struct, frozen=True):
    keep_days: int = _KEEP_DAYS
    """For how long a removed worker stays in the archive."""
    notify: tuple[str, ...] = ()
    """A command that gets each event that needs the person."""


def load_settings(places: Places) -> Settings:
    path = places.settings_file
    return read_settings(path, toml_file.read_bytes(path)) if os.path.lexists(path) else Settings()


def read_settings(path: str, content: bytes) -> Settings:
    table = toml_file.parse(path, content)
    table.allow_only(("keep_days", "notify"))
    if isinstance(table.values.get("notify"), str):
        raise table.error("notify", "must be a list", 'Write notify = ["program", "argument"].')
    days = table.whole_number("keep_days", 0, _MOST_DAYS)
    return Settings(_KEEP_DAYS if days is None else days, table.texts("notify"))
