"""Reads the user's own settings, `config.toml`."""

import os

from msgspec import Struct

from confine.policy.config import toml_file
from confine.policy.places import Places

_KEEP_DAYS, _MOST_DAYS = 30, 36_500


class Settings(Struct, frozen=True):
    keep_days: int = _KEEP_DAYS
    """For how long a removed worker stays in the archive."""


def load_settings(places: Places) -> Settings:
    path = os.path.join(os.path.dirname(places.profiles), "config.toml")
    if not os.path.lexists(path):
        return Settings()
    table = toml_file.parse(path, toml_file.read_bytes(path))
    table.allow_only(("keep_days",))
    days = table.whole_number("keep_days", 0, _MOST_DAYS)
    return Settings(_KEEP_DAYS if days is None else days)
