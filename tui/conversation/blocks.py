"""The pieces of a conversation. Each cleans its own text and draws itself, only when it comes into view."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.text import Text
from textual.strip import Strip

from confine.model import events
from confine.model.text import clean, clean_keeping_colours, one_line, plain_line
from tui.look import words
from tui.look.styles import Look
from tui.look.tones import Span, Tone

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

LONGEST_LINE = 4096
"""Only this much of a line is drawn. The rest is in `crew logs`."""
LONGEST_MARKDOWN = 6000
_DIFF_PREVIEW = 12
_DIFF_TONES: dict[str, Tone] = {"+": "good", "-": "bad", "@": "accent"}

Key = tuple[int, int]
"""Orders the blocks and finds one again: the journal offset of its first event, and its number within that event."""


class Block:
    gap = False
    """Whether a blank line sets it off from the block before."""

    def __init__(self, key: Key, text: str, *, nested: bool = False) -> None:
        self.key = key
        self.text = text
        self._nested = nested
        self._drawn: tuple[int, Look, list[Strip]] | None = None

    def lines(self, width: int, look: Look) -> list[Strip]:
        if self._drawn is None or self._drawn[:2] != (width, look):
            margin = [Segment("  │ ", look["dim"])] if self._nested else []
            drawn = list(self.draw(max(width - 4 * self._nested, 8), look))
            blank: list[list[Segment]] = [[]] if self.gap and not self._nested else []
            self._drawn = width, look, [Strip([*margin, *segments]) for segments in (*blank, *drawn)] or [Strip([])]
        return self._drawn[2]

    def forget(self) -> None:
        self._drawn = None

    def draw(self, width: int, look: Look) -> Iterable[list[Segment]]:
        raise NotImplementedError


class Note(Block):
    """Plain text behind a label, wrapped at words."""

    def __init__(self, key: Key, label: Span, text: str, tone: Tone = "plain", *, gap: bool = False) -> None:
        super().__init__(key, text)
        self._label, self._tone, self.gap = label, tone, gap

    def draw(self, width: int, look: Look) -> Iterable[list[Segment]]:
        return labelled(self._label, (self.text, self._tone), width, look)


class Printed(Block):
    """A few lines of a process's output. Plain colours survive."""

    def draw(self, width: int, look: Look) -> Iterator[list[Segment]]:
        for raw in self.text.removesuffix("\n").split("\n"):
            raw = raw.rstrip("\r").rpartition("\r")[2]  # a progress bar shows as it last stood
            line = clean_keeping_colours(raw[:LONGEST_LINE]).expandtabs() + "…" * (len(raw) > LONGEST_LINE)
            if "\x1b" in line:
                strip = Strip(Text.from_ansi(line, end="").render(look.console))
                yield from (list(strip.crop(x, x + width)) for x in range(0, strip.cell_length or 1, width))
            else:
                yield from ([Segment(piece)] for piece in _chop(line, width))


class Diff(Block):
    def draw(self, width: int, look: Look) -> Iterable[list[Segment]]:
        return _diff_lines(self.text, "", width, look)


class Prose(Block):
    """The agent's words, as Markdown."""

    gap = True
    longest = LONGEST_MARKDOWN

    def draw(self, width: int, look: Look) -> Iterable[list[Segment]]:
        if len(self.text) > self.longest:
            return labelled(("", "plain"), (self.text, "plain"), width, look)
        from rich.markdown import Markdown
        from rich.theme import Theme

        markdown = Markdown("", code_theme="ansi_dark" if look.dark else "ansi_light", hyperlinks=False)
        markdown.parsed = _parser().parse(clean(self.text))
        options = look.console.options.update(width=width, height=None, highlight=False)
        with look.console.use_theme(Theme({"markdown.code": look["accent"], "markdown.item.bullet": look["dim"]})):
            lines = look.console.render_lines(markdown, options, pad=False)
        # Cleaned again, because Markdown turns &#x202e; into the character itself.
        return [[Segment(clean(segment.text), segment.style) for segment in line] for line in lines]


class Folding(Block):
    """One line, until it is expanded."""

    def __init__(self, key: Key, text: str, id: str, *, expanded: bool, nested: bool) -> None:
        super().__init__(key, text, nested=nested)
        self.id = id
        self.expanded = expanded


class Thought(Folding):
    def draw(self, width: int, look: Look) -> Iterator[list[Segment]]:
        start = "" if self.expanded else one_line(plain_line(self.text), max(width - 12, 4))
        yield [Segment(f"{'▾' if self.expanded else '▸'} thinking  {start}", look["dim"])]
        if self.expanded:
            yield from labelled(("    ", "plain"), (self.text, "dim"), width, look)


class Call(Folding):
    """A tool call on one line, with its edit and its flags below it. Expanded, it shows its input and result."""

    def __init__(self, key: Key, call: events.ToolCall, folder: str, expanded: bool) -> None:
        super().__init__(key, f"{call.tool} {call.summary}", call.id, expanded=expanded, nested=call.parent is not None)
        self.call = call
        self._brief = call.summary.removeprefix(folder + "/") if folder else call.summary
        self.result: events.ToolResult | None = None
        self.flags: list[events.Flag] = []
        self.abandoned = False

    def finish(self, result: events.ToolResult) -> None:
        self.result = result
        self.text += "\n" + (result.diff or result.text)
        self.forget()

    def draw(self, width: int, look: Look) -> Iterator[list[Segment]]:
        result = self.result
        outcome: Span = ("–" if self.abandoned else "…", "dim")
        if result:
            outcome = ("✗", "bad") if result.failed else ("✓", "good")
        tool = one_line(self.call.tool, 40)
        summary = one_line(self._brief, max(width - cell_len(tool) - 5, 4))
        head: list[Span] = [
            ("▾ " if self.expanded else "▸ ", "dim"),
            outcome,
            (f" {tool} ", "strong"),
            (summary, "dim"),
        ]
        yield [Segment(text, look[tone]) for text, tone in head]
        if self.expanded and not (result and result.diff):
            yield from labelled(("    ", "plain"), (self.call.detail, "dim"), width, look)
        if result and result.diff:
            changed = result.diff.split("\n")
            shown = changed if self.expanded else changed[:_DIFF_PREVIEW]
            yield from _diff_lines("\n".join(shown), "    ", width, look)
            if hidden := len(changed) - len(shown):
                yield [Segment(f"    … {hidden} more lines", look["dim"])]
        elif result and self.expanded:
            yield from labelled(("    ", "plain"), (result.text or "(no output)", "plain"), width, look)
        elif result and result.failed and not self.flags:
            yield [Segment("    " + one_line(result.text, max(width - 4, 4)), look["bad"])]
        for flag in self.flags:
            mark, tone = flag_mark(flag)
            text, text_tone = flag_text(flag)
            text = text if self.expanded else words.with_paths_cut(text, max(width - 6, 8))
            yield from labelled((f"    {mark} ", tone), (text, text_tone), width, look)


class PathNote(Note):
    """A line that is one long path is cut in the middle, and not wrapped."""

    def draw(self, width: int, look: Look) -> Iterable[list[Segment]]:
        text = words.with_paths_cut(self.text, max(width - len(self._label[0]), 8))
        return labelled(self._label, (text, self._tone), width, look)


def fact_blocks(facts: list[tuple[str, str]], *, whole: bool = False) -> list[Block]:
    margin = words.margin_of(facts)
    return [
        (PathNote if label in words.PATH_FACTS and not whole else Note)((number, 0), (label.ljust(margin), "dim"), text)
        for number, (label, text) in enumerate(facts)
    ]


def flag_mark(flag: events.Flag) -> Span:
    return ("⚑", "alarm") if flag.severity == "high" else ("▫", "warn")


def flag_text(flag: events.Flag) -> Span:
    text = f"{'noticed' if flag.source == 'watcher' else 'blocked'}: {flag.reason}\n{one_line(flag.path)}"
    return text, "bad" if flag.severity == "high" else "dim"


def labelled(label: Span, body: Span, width: int, look: Look) -> Iterator[list[Segment]]:
    """`body`, wrapped and hanging from the end of `label`."""
    indent = cell_len(label[0])
    margin, room = Segment(label[0], look[label[1]]), max(width - indent, 8)
    for line in clean(body[0]).rstrip("\n").split("\n"):
        line = line[:LONGEST_LINE].expandtabs()
        pieces = [line] if cell_len(line) <= room else [text.plain for text in Text(line).wrap(look.console, room)]
        for piece in pieces:
            yield [margin, Segment(piece, look[body[1]])]
            margin = Segment(" " * indent)


def _diff_lines(diff: str, indent: str, width: int, look: Look) -> Iterator[list[Segment]]:
    for line in clean(diff).split("\n"):
        tone = "strong" if line.startswith(("diff ", "+++ ", "--- ")) else _DIFF_TONES.get(line[:1], "dim")
        for piece in _chop(line[:LONGEST_LINE].expandtabs(4), max(width - len(indent), 8)):
            yield [Segment(indent + piece, look[tone])]


def _chop(line: str, width: int) -> list[str]:
    return [line] if cell_len(line) <= width else chop_cells(line, width)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # With HTML on, text such as <T> would silently vanish.
    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
