"""What the Details, Profile and Changes tabs say."""

from confine.model import guarantees
from confine.model.changes import Changes
from confine.model.machine import Machine
from confine.model.profile import Access, Profile, Rule
from confine.model.status import Status
from confine.model.text import in_binary_units
from confine.model.use import Use
from tui.conversation.blocks import Block, Diff, Note
from tui.look import words
from tui.look.tones import Tone

_ACCESS_TONES: dict[Access, Tone] = {Access.CLOSED: "bad", Access.WRITE: "good", Access.READ: "plain"}
_DIFF_LINES_PER_BLOCK = 40
_RUN_LINES = 20


def saying(text: str) -> list[Block]:
    return [Note((0, 0), ("", "plain"), text, "dim")]


def use_facts(use: Use, run_output: str) -> list[tuple[str, str]]:
    facts = []
    if use.processes:
        most_memory = f" of {in_binary_units(use.max_memory)}" if use.max_memory else ""
        most_processes = f" of {use.max_processes}" if use.max_processes else ""
        facts.append(("cpu", f"{use.cpu:.0%} of a core"))
        facts.append(("memory", in_binary_units(use.memory) + most_memory))
        facts.append(("processes", f"{use.processes}{most_processes}"))
    facts.append(("disk", f"{words.size(use.disk)} in its private places"))
    if run_output.strip():
        facts.append(("run line", "\n".join(run_output.splitlines()[-_RUN_LINES:])))
    return facts


def guarantee_facts(status: Status) -> list[tuple[str, str]]:
    """The table of back ends against guarantees, with this worker's back end first."""
    if status.sandbox not in guarantees.OF:
        return []
    names = sorted(guarantees.OF, key=lambda name: name != status.sandbox)
    lines = [f"{'│ ' * number}{name}{' (this worker)' * (number == 0)}" for number, name in enumerate(names)]
    for text in guarantees.WORDS.values():
        marks = " ".join("✗" if text in guarantees.OF[name].lacking else "✓" for name in names)
        lines.append(f"{marks}  {text}")
    return [("holds", "\n".join(lines))]


def rules(profile: Profile | None, machine: Machine) -> list[Block]:
    if profile is None:
        return saying("It has not run, so it has no rules yet.")
    # What matters most comes first: the deepest rule decides, whatever the order on screen.
    rank = {Access.WRITE: 1, Access.CLOSED: 2, Access.OWN: 3, Access.PRIVATE: 4, Access.COPY: 5, Access.READ: 6}
    groups: dict[tuple[Access, str], list[Rule]] = {}
    for rule in sorted(profile.rules, key=lambda rule: 0 if rule.path == machine.projects else rank[rule.access]):
        groups.setdefault((rule.access, rule.reason), []).append(rule)
    blocks = saying(f"Profile {profile.name}. The deepest rule decides. Network: {words.network_of(profile)}.")
    for number, ((access, reason), members) in enumerate(groups.items(), 1):
        paths = ", ".join(machine.abbreviate(rule.path) + "*" * rule.prefix for rule in members)
        blocks.append(Note((number, 0), (f"{words.ACCESS[access]:<10}", _ACCESS_TONES.get(access, "accent")), reason))
        blocks.append(Note((number, 1), (" " * 10, "plain"), paths, "dim"))
    return blocks


def changes(found: Changes, *, can_land: bool, with_patches: bool) -> list[Block]:
    next_step = "press R to review it, or press M to merge" if can_land else "it can't be merged yet"
    if can_land and found.conflicts:
        next_step = "it conflicts; press U to hand that to the worker"
    elif can_land and any(file.guarded for file in found.files):
        next_step = "press R to read the files that your tools will run, and merge from there"
    blocks = saying(f"{found.branch}: {'nothing is left to merge' if found.merged else next_step}")
    for number, (title, text) in enumerate(found.sections() if with_patches else found.summary(), 1):
        blocks.append(Note((number, -1), ("", "plain"), title, "accent", gap=True))
        lines, size = text.split("\n"), _DIFF_LINES_PER_BLOCK
        blocks += [Diff((number, n), "\n".join(lines[n : n + size])) for n in range(0, len(lines), size)]
    return blocks
