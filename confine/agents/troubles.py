"""Tells the person about a hook or an MCP server that went wrong, which the agent itself would pass over."""

from collections.abc import Iterator

from confine.model.events import Notice
from confine.model.text import one_line

_MOST = 100
_LONGEST_WORDS = 600


class Troubles:
    """A hook fails in the same way at each tool call, so each sentence is told once in a launch."""

    def __init__(self) -> None:
        self._told: set[str] = set()

    def tell(self, sentence: str) -> Iterator[Notice]:
        sentence = one_line(sentence, 2 * _LONGEST_WORDS)
        if sentence not in self._told:
            self._told = {*self._told, sentence} if len(self._told) < _MOST else {sentence}
            yield Notice(sentence, "warning")

    def of_hook(self, name: str, what: str, words: str) -> Iterator[Notice]:
        """It keeps the end of the hook's own words, since that is where a traceback names the cause."""
        words = " ".join(words[-4 * _LONGEST_WORDS :].split())[-_LONGEST_WORDS:]
        return self.tell(f"A hook ({name}) {what}" + (f": {words}" if words else "."))
