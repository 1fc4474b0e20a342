"""Makes text from workers safe to store and to show."""

import base64
import os
import re
from collections.abc import Sequence

# Terminal strings (OSC, DCS and kin) stop at the line's end, so that an unterminated one can't hide later output.
_ESCAPES = re.compile(r"\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b\[[0-?]*[ -/]*[@-~]|\x1b[ -/]*[0-~]")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}m")
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_LIST_ITEM = re.compile(r"(?:[-*•]|\**\w{1,2}[.)]\**) ")
_SURROGATES = re.compile("[\ud800-\udfff]")


def clean(text: str) -> str:
    """Drop escape sequences, and put U+FFFD for each control, bidi mark and undecodable byte. Keeps lines and tabs."""
    if "\x1b" in text:
        text = _ESCAPES.sub("", text)
    return _UNSAFE.sub("\ufffd", text.replace("\r\n", "\n").replace("\r", "\n"))


def has_controls(text: str) -> bool:
    """Whether a terminal that printed it could take any of it for a command."""
    return _CONTROLS.search(text) is not None


def clean_keeping_colours(text: str) -> str:
    """Like `clean`, but plain colour codes survive."""
    pieces, start = [], 0
    for colour in _COLOUR.finditer(text):
        pieces += [clean(text[start : colour.start()]), colour.group()]
        start = colour.end()
    return "".join(pieces) + clean(text[start:])


def one_line(text: str, limit: int = 4096) -> str:
    """`text`, cleaned, on a single line of at most `limit` characters."""
    line = clean(text[: limit * 4]).strip("\n").replace("\n", " ↵ ").replace("\t", " ")
    return line if len(line) <= limit else line[: limit - 1] + "…"


def clip(text: str, limit: int) -> str:
    """The start and end of a long text, saying how much lay between."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n… {len(text) - 2 * half:,} characters left out …\n{text[-half:]}"


def encodable(text: str) -> str:
    """`text` without the lone surrogates that stand for undecodable bytes."""
    return _SURROGATES.sub("\ufffd", text)


def closing_question(answer: str) -> str:
    """The question on which an agent's answer ends, perhaps with a list of choices below it. Empty if there is none."""
    lines = [line.strip() for line in clean(answer[-4000:]).splitlines() if line.strip()]
    while lines:
        line = lines.pop()
        if line.rstrip("*_\"')”").endswith(("?", "\uff1f", "\u061f")):
            return one_line(re.split(r"(?<=[.!])\s+(?=[A-Z*])", line)[-1].replace("**", ""), 300)
        if not _LIST_ITEM.match(line):
            break
    return ""


def plain_line(markdown: str) -> str:
    """The first line of an agent's answer that says something, without its Markdown."""
    lines = [line for line in markdown[:4000].splitlines() if re.search(r"\w", line) and "```" not in line]
    line = next((line for line in lines if not line.lstrip().startswith("#")), lines[0] if lines else "")
    line = re.sub(r"^\s*(?:(?:#+|[-*+>]|\d+[.)]|\[[ x]\])\s+)*", "", line[:400])
    pieces = re.split(r"`+([^`]+)`+", line)  # every second one is code, and stays as it is
    hidden = "".join("\0" if number % 2 else piece.replace("\0", "") for number, piece in enumerate(pieces))
    hidden = re.sub(r"!?\[([^\]]*)\]\([^)\0]*\)", r"\1", hidden)
    hidden = re.sub(r"(?<![\w*])(\*{1,3}|_|~~)(?=[^\s_])(.+?)(?<=\S)\1(?![\w*])", r"\2", hidden)
    code = iter(pieces[1::2])
    return one_line(re.sub("\0", lambda _: next(code), hidden).strip())


def telling_line(output: str) -> str:
    """The line of a failed job that says what went wrong. The last one often only says where the log is."""
    lines = [line.rstrip() for line in clean(output).splitlines() if line.strip()]
    signs = r"(?i)error\b|\berr!|\bfatal\b|not found|no such|denied|\bfailed\b|\bcannot\b|can't|could not|×"
    noise = r"(?i)^\s{4}|\bwarn|complete log|^npm \S+ (code|errno|syscall|path) |^make.*\*\*\*"
    errors = (line for line in lines if re.search(signs, line) and not re.search(noise, line))
    return one_line(next((line for line in errors if len(line.split()) > 2), lines[-1] if lines else "").strip(), 300)


def starts_afresh(message: str) -> bool:
    """Whether this message asks for a new conversation."""
    return message.startswith("/") and message.split()[0] in ("/clear", "/reset", "/new")


def parse_bytes(text: str) -> int | None:
    """A size with its unit, written as 512M, 4 GB or 1.5GiB. Each unit is 1,024 of the one before."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s?([kmgt])(?:i?b?)", text.strip().lower())
    return int(float(found[1]) * 1024 ** ("kmgt".index(found[2]) + 1)) if found else None


def in_binary_units(count: int) -> str:
    return f"{count / 2**30:.3g} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def parse_seconds(text: str) -> float | None:
    """A time above zero, written as 90, 90s, 30m or 1.5h."""
    found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([smh]?)", text.strip().lower())
    seconds = float(found[1]) * {"m": 60, "h": 3600}.get(found[2], 1) if found else 0
    return seconds or None


def pack_words(words: Sequence[str]) -> str:
    """As one word that no shell would change."""
    return base64.b64encode(b"".join(os.fsencode(word) + b"\0" for word in words)).decode()


def unpack_words(packed: str) -> tuple[str, ...]:
    return tuple(map(os.fsdecode, base64.b64decode(packed).split(b"\0")[:-1]))
