"""The dashboard's few tones, and the mark and tone of each state. No state rests on colour alone."""

from typing import Literal

from confine.model.events import State

Tone = Literal[
    "plain", "strong", "dim", "accent", "good", "warn", "bad", "alarm", "attention", "cursor", "match",
    "added", "removed", "added_word", "removed_word",
]  # fmt: skip
Span = tuple[str, Tone]

STATES: dict[State, Span] = {
    "needs_input": ("◆ needs you", "attention"),
    "working": ("● working", "accent"),
    "starting": ("◐ starting", "accent"),
    "idle": ("○ idle", "good"),
    "queued": ("… queued", "dim"),
    "done": ("✓ done", "good"),
    "failed": ("✗ failed", "bad"),
    "refused": ("⊘ refused", "warn"),
    "lost": ("? lost", "bad"),
    "killed": ("■ killed", "dim"),
}
