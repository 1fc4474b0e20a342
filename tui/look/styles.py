"""The tones as styles. Commands use the tones, and must not import Textual."""

from rich.style import Style
from textual.app import App
from textual.color import Color

from tui.look.tones import Tone


class Look:
    """Tones as styles for one theme."""

    def __init__(self, app: App[None]) -> None:
        theme, variables = app.current_theme, app.get_css_variables()
        self.dark = theme.dark
        self.console = app.console
        paper, ink = Color.parse(variables["background"]), Color.parse(variables["foreground"])
        has_rgb = paper.ansi is None

        def colour(name: str, fallback: str) -> Color:
            return (paper + Color.parse(variables[name])) if has_rgb else Color.parse(f"ansi_{fallback}")

        def pen(shade: Color, *, bold: bool | None = None, reverse: bool | None = None) -> Style:
            return Style(color=shade.rich_color, bold=bold, reverse=reverse)

        def wash(name: str, fallback: str, *, strong: bool) -> Style:
            if not has_rgb:
                return Style(color=fallback, reverse=strong or None)
            shade = paper.blend(colour(name, fallback), 0.4 if strong else 0.14)
            return Style(bgcolor=shade.rich_color, bold=strong or None)

        warn, bad = colour("text-warning", "yellow"), colour("text-error", "red")
        highlight = paper.blend(colour("primary", "blue"), 0.28)
        self._styles: dict[Tone, Style] = {
            "plain": Style(),
            "strong": Style(bold=True),
            "dim": pen(paper.blend(ink, 0.62)) if has_rgb else Style(dim=True),
            "accent": pen(colour("text-primary", "blue")),
            "good": pen(colour("text-success", "green")),
            "warn": pen(warn),
            "bad": pen(bad),
            "alarm": pen(bad, bold=True),
            "attention": pen(warn, bold=True, reverse=True),
            "cursor": Style(bgcolor=highlight.rich_color) if has_rgb else Style(bold=True),
            "match": pen(warn, reverse=True),
            "added": wash("success", "green", strong=False),
            "removed": wash("error", "red", strong=False),
            "added_word": wash("success", "green", strong=True),
            "removed_word": wash("error", "red", strong=True),
        }

    def __getitem__(self, tone: Tone) -> Style:
        return self._styles[tone]
