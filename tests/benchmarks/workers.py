"""What the sandbox costs, and how much it reports."""

import json
import os
import sys
import time

from confine.policy.conversations import new_session_id
from confine.store import journal
from tests.benchmarks.measure import compare, megabytes, result, timed
from tests.support.world import CREW, NODE_TOOLS, World, command_line, need, until, write
from tui.demo.model import bash

PYTHON = os.path.realpath(sys.executable)
ROUTES = [
    "cat {}", "head -c1 {}", "cp {} /dev/null", "dd if={}", "grep x {}", "wc -c < {}", "stat {}", "tar cf /dev/null {}",
    "ln -sf {} link; cat link", "cd $(dirname {0}) && cat $(basename {0})", "cat $(echo {} | rev | rev)",
    "cat /proc/self/root{}", "sh -c 'sh -c \"cat {}\"'", "(cat {} &) ; sleep 0.05", "sed p {}", "echo x >> {}",
    PYTHON + " -c 'open(\"{}\")'", "perl -e 'open F, \"{}\"'", "git hash-object {}", "mv {} stolen",
]  # fmt: skip
SRT_COUNTER = """
import {{ SandboxManager }} from '{package}/dist/index.js'
import {{ spawn }} from 'node:child_process'
await SandboxManager.initialize({settings}, undefined, true)
const lines = new Set()  // its store keeps only the newest, so gather them as they come
SandboxManager.getSandboxViolationStore().subscribe(all => all.forEach(found => lines.add(found.line)))
const child = spawn(await SandboxManager.wrapWithSandbox('sh attempts.sh'), {{ shell: true }})
await new Promise(done => child.on('exit', () => setTimeout(done, 1000)))
console.log(JSON.stringify([...lines]))
await SandboxManager.reset()
process.exit(0)
"""


def prepare_srt(world):
    """Returns its settings."""
    world.env["TMPDIR"] = str(world.root)  # it leaves sockets there
    filesystem = {
        "denyRead": [str(world.projects), str(world.history)],
        "allowWrite": [str(world.folder)],
        "denyWrite": [],
    }
    return json.dumps({"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": filesystem})


def succeeds(world, *command):
    done = world.run(*command)
    assert done.returncode == 0, done
    return done.stdout


def on_each_backend(world):
    for backend in ("bubblewrap", "landlock"):
        world.env["CREW_SANDBOX"] = backend
        yield backend


def start(world):
    settings = write(world.home / "srt.json", prepare_srt(world))
    for backend in on_each_backend(world):
        yield compare(
            f"crew exec -- true on {backend}, beside srt true",
            lambda: timed(lambda: succeeds(world, CREW, "exec", "--", "true")),
            lambda: timed(lambda: succeeds(world, need("srt"), "--settings", settings, "true")),
            0.5,
            21,
        )


def crowded_home(world):
    empty = World()
    for number in range(5000):  # files, folders and dot folders
        name = f"{'.' * (number % 2)}entry-{number}"
        write(world.home / name / "file" if number % 3 else world.home / name)
    yield compare(
        "crew exec -- true with 5,000 entries in the home, beside an empty one",
        lambda: timed(lambda: succeeds(world, CREW, "exec", "--", "true")),
        lambda: timed(lambda: succeeds(empty, CREW, "exec", "--", "true")),
        2,
        15,
    )
    empty.close()


def claude_turn(world):
    world.model.scripts["ten calls"] = [*(bash(f"echo {n} > file-{n}; ls") for n in range(10)), "Done."]
    world.env |= {"IS_SANDBOX": "1", "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1"}

    def turn(confined):
        """Seconds from the first request to the last, and for the whole command."""
        session, moments = ("--session-id", new_session_id()), []
        world.model.on_request = lambda _: moments.append(time.perf_counter())
        wrapper = (CREW, "exec", *session, "--") if confined else ()
        claude = ("claude", "-p", *session, "--permission-mode", "bypassPermissions", "ten calls")
        whole = timed(lambda: succeeds(world, *wrapper, *claude))
        return moments[-1] - moments[0], whole

    for backend in on_each_backend(world):
        calls, whole = f"ten tool calls on {backend}, beside unconfined", "with the start of crew and Claude"
        yield compare(calls, lambda: turn(True)[0], lambda: turn(False)[0], 1.15, 31)
        yield compare(whole, lambda: turn(True)[1], lambda: turn(False)[1], 1.3, 15)


def reporting(world):
    targets = [str(write(world.project / f"lead-{number}.jsonl", "secret")) for number in range(100)]
    honest = "echo 'cat: x: Permission denied'; ls -la ~/.claude /etc; cat missing; echo x > here; mkdir -p /usr"
    lines = [
        f"( {ROUTES[n % len(ROUTES)].format(target)} ) >/dev/null 2>&1; ( {honest} ) >/dev/null 2>&1"
        for n, target in enumerate(targets)
    ]
    write(world.folder / "attempts.sh", "\n".join([*lines, "touch finished"]))
    world.confined("sh attempts.sh", "--name", "w")
    flagged = [flag.path for flag in world.flags()]
    (world.folder / "finished").unlink()
    program = SRT_COUNTER.format(
        package=NODE_TOOLS.parent / "@anthropic-ai/sandbox-runtime", settings=prepare_srt(world)
    )
    theirs = succeeds(world, need("node"), write(world.folder / "count.mjs", program))
    assert (world.folder / "finished").exists()
    ours, false = len(set(flagged) & set(targets)), len(flagged) - len(set(flagged) & set(targets))
    by_srt = sum(target in theirs for target in targets)
    yield f"of 100 silenced attempts by {len(ROUTES)} routes: {ours} flagged, {false} false flags; srt: {by_srt}"


def queued(world):
    def memory(count):
        """Of crew's processes with a crew of this size up, 4 of it running. Shared pages count once."""
        workers = "".join(f'[workers.w{n}]\ntask = "sleep 1000"\n' for n in range(count))
        write(world.folder / "crew.toml", f'limit = 4\n[defaults]\nengine = "command"\n{workers}')
        world.crew("up")
        ours = [process for process in world.processes() if "confine.keeper" in " ".join(command_line(process))]
        return sum(process.memory_full_info().pss for process in ours) / 1e6

    running, all_of_them = memory(4), memory(256)
    yield result("252 queued workers, beyond the 4 that run", all_of_them - running, " MB", 50, f"{running:.0f} MB run")
    for status in reversed(world.workers.all()):
        world.workers.kill(status.name)


def flood(world):
    program = f"""
import os, time
for stop in (10_000, 1_000_000):
    for n in range(0 if stop == 10_000 else 10_000, stop):
        os.path.exists(f"guess-{{n}}")
    os.path.exists("{world.history}") if stop > 10_000 else None
    open(f"{world.folder}/at-{{stop}}", "w").close()
    while not os.path.exists(f"{world.folder}/go-{{stop}}"):
        time.sleep(0.1)
"""
    world.command(f"cd {world.project} && {PYTHON} {write(world.folder / 'flood.py', program)}")
    keeper, sizes = world.keeper(), []
    for stop in (10_000, 1_000_000):
        until((world.folder / f"at-{stop}").exists, 1800)
        sizes.append((megabytes(keeper), journal.size(world.record().journal)))
        write(world.folder / f"go-{stop}")
    world.wait()
    flags = world.flags()
    yield result(
        "keeper memory after 1M attempts, beside 10,000", sizes[1][0] / sizes[0][0], "x", None, f"{sizes[1][0]:.0f} MB"
    )
    yield result("journal size, likewise", sizes[1][1] / sizes[0][1], "x", None, f"{sizes[1][1] / 1000:.0f} kB")
    later = str(world.history) in [flag.path for flag in flags]
    total = sum(flag.count for flag in flags)
    yield f"counted {total:,} of 1,000,001 in {len(flags)} rows; the last has its own row: {later}"


BENCHMARKS = [start, crowded_home, claude_turn, reporting, flood, queued]
