"""Seeded ways to spoil a value, a line or a text."""

JUNK = [None, True, -1, 10**30, 1e308, "", "\ud83d", "\x1b[2J", [], [[]], {}, {"type": {}}, [None], "create"]
PIECES = [
    *" \n\t\0\\/:@[]{}()<>$~*.,=#%'\"`-_;|é²٣\udcff", "..", "://", "::1", "99999", "9" * 400, "9" * 5000, "nan", "inf",
    "1e999", "$HOME", "${A:-", "~root", "x" * 300,
]  # fmt: skip


def mutate(value, chance, junk=JUNK):
    if chance.random() < 0.08:
        return splice(value, chance) if isinstance(value, str) and chance.random() < 0.5 else chance.choice(junk)
    if isinstance(value, dict):
        return {key: mutate(inner, chance, junk) for key, inner in value.items() if chance.random() > 0.03}
    return [mutate(inner, chance, junk) for inner in value] if isinstance(value, list) else value


def damage(line, chance):
    at = chance.randrange(len(line))
    return chance.choice([line, line, line, line[:at], line[:at] + chance.randbytes(3) + line[at:], b"[" * 5000])


def splice(text, chance):
    for _ in range(chance.randint(1, 3)):
        at = chance.randint(0, len(text))
        text = text[:at] + chance.choice(PIECES) + text[at + chance.randint(0, 4) :]
    return text
