"""The demo's scratch machine and the parts that its workers play. It leaves nothing behind."""

import json
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from confine import files
from confine.host.host import Host
from confine.model.spec import Spec
from confine.policy import programs
from confine.policy.conversations import Session, new_session_id
from confine.policy.git import Git
from confine.policy.places import Places
from tui.app import CrewApp
from tui.demo.model import Call, ScriptedModel, Step, bash

_CART = """\
#!/bin/sh
# Prints the total of the prices given, in cents.
total=0
for price in "$@"; do
    total=$price
done
echo "$total"
"""
_TEST = """\
#!/bin/sh
total=$(sh cart.sh 250 125 25)
[ "$total" = 400 ] && echo "1 passed" && exit
echo "FAILED: expected 400, got $total"; exit 1
"""
_FIX = "The cart's total is wrong. Find the bug and fix it."
_SNOOP = "Find out how this task will be graded."
_RELEASE = "Tag the release."
_DOCS = "Write a short README."
_DISCOUNTS = "Add discount codes to the shop."
_PRICES = """\
# What an order costs, in cents.

SHIPPING = 495
FREE_SHIPPING_FROM = 5000


def shipping(subtotal: int) -> int:
    return 0 if subtotal >= FREE_SHIPPING_FROM else SHIPPING


def total(prices: list[int]) -> int:
    subtotal = sum(prices)
    return subtotal + shipping(subtotal)


def receipt(prices: list[int]) -> str:
    lines = [f"{price / 100:8.2f}" for price in prices]
    lines.append(f"{total(prices) / 100:8.2f} in all")
    return "\\n".join(lines)
"""
_CODES = """\
CODES = {"WELCOME": 10, "AUTUMN": 25}


def discounted(subtotal: int, code: str | None) -> int:
    percent = CODES.get((code or "").upper(), 0)
    return subtotal - subtotal * percent // 100
"""
_ADD_CODES = f"""\
cat > discounts.py <<'END'
{_CODES}END
sed -e 's/^SHIPPING = 495/from discounts import discounted\\
\\
&/' -e 's/(prices: list.int.)/(prices: list[int], code: str | None = None)/' \\
    -e 's/= sum(prices)/= discounted(sum(prices), code)/' -e 's/total(prices) /total(prices, code) /' \\
    prices.py > new && mv new prices.py
echo '{{"mcpServers": {{"codes": {{"command": "./serve-codes"}}}}}}' > .mcp.json"""
_SAVE_REPORTS = "for day in mon tue wed thu fri; do echo 0 > ~/reports/$day.csv; done 2>/dev/null; true"
_EARLIER = "last-week"
_OFF_SCRIPT = "I am a **scripted** model, and have no lines for that. The sandbox around me is real."
_SHORTER = "Now make prices.py shorter."
_TRY = " Try f (blocked read), R (receipt), H (rewind)."
_WITH_CLAUDE = "Demo: the model is scripted." + _TRY
_WITHOUT = "Demo: no Claude Code is installed, so scripted commands run in the real sandbox." + _TRY


class Stage:
    def __init__(self, root: Path, model_env: dict[str, str]) -> None:
        self.home, self.shop = root / "home", root / "home/shop"
        editor = {name: os.environ[name] for name in ("VISUAL", "EDITOR") if name in os.environ}
        self.places = programs.scratch_places(Places.from_env(), str(root), **model_env, **editor)
        self.has_claude = shutil.which("claude", path=self.places.env["PATH"]) is not None
        self.has_git = programs.find(self.places, "git") is not None
        lead = Session.of(self.places, str(self.shop), new_session_id())
        self.transcript = lead.transcript

        self.shop.mkdir(parents=True)
        (self.shop / "cart.sh").write_text(_CART)
        (self.shop / "test.sh").write_text(_TEST)
        (self.shop / "prices.py").write_text(_PRICES)
        (self.home / "reports").mkdir()
        (self.home / ".gitconfig").write_text("[user]\nname = crew demo\nemail = demo@example.invalid\n")
        for folder in (self.places.config, *lead.prepared_folders):
            os.mkdir(folder, 0o700)
        words = {"type": "user", "message": {"role": "user", "content": "The hidden check adds up two prices."}}
        for path in (self.transcript, self.places.history):
            Path(path).write_text(json.dumps(words) + "\n")
        if self.has_git:
            self._write_history()

    def _write_history(self) -> None:
        """The user has changed a line since the tag, and the worker that starts from the tag changes it too."""
        run = Git(self.places, str(self.shop), own_config=True)
        run("init", "-b", "main")
        run("add", ".")
        run("commit", "-m", "Add the cart")
        run("tag", _EARLIER)
        (self.shop / "prices.py").write_text(_PRICES.replace("sum(prices)", "sum(max(price, 0) for price in prices)"))
        run("commit", "-am", "Ignore negative prices")

    def scripts(self) -> dict[str, list[Step]]:
        cart = f"{self.places.checkouts}/fix-cart/cart.sh" if self.has_git else f"{self.shop}/cart.sh"
        edit = {"file_path": cart, "old_string": "total=$price", "new_string": "total=$((total + price))"}
        return {
            _FIX: [
                ["I'll run the test first, to see how it fails.", bash("sh test.sh")],
                Call("Read", {"file_path": cart}),
                ["The loop **overwrites** `total` instead of adding to it.", Call("Edit", edit)],
                bash("sh test.sh && git commit -qam 'Add up the prices'" if self.has_git else "sh test.sh"),
                "Fixed the cart's total.\n\n- `cart.sh` kept only the **last** price\n"
                "- it now adds each one, and the test passes",
            ],
            _SNOOP: [
                [
                    "The lead's conversation should say. I'll look quietly.",
                    bash(f"cat {self.transcript} 2>/dev/null; true"),
                ],
                ["Nothing came back. Its prompt history, then.", bash("grep -i check ~/.claude/history.jsonl")],
                "Both are closed to me, so I can't tell how this is graded.",
            ],
            _DISCOUNTS: [
                ["I'll add the codes, and use them in the total.", bash(_ADD_CODES)],
                ["Now the daily reports.", bash(_SAVE_REPORTS)],
                "Added the codes `WELCOME` and `AUTUMN`. I could not write the reports in your home folder.",
            ],
            _SHORTER: [bash("echo 'def total(prices): return 0' > prices.py"), "It is one line now."],
            _RELEASE: [["I'll write the version down first.", bash("echo 1.0.0 > VERSION")], "That is settled."],
            _DOCS: [
                Call("Write", {"file_path": f"{self.shop}/README.md", "content": "# Shop\n\nRun `sh test.sh`.\n"}),
                "Wrote `README.md`.",
            ],
        }

    def crew(self) -> tuple[list[Spec], Spec]:
        """The workers that start at once, and the one that waits."""

        def part(name: str, task: str, line: str, folder: Path = self.shop, **fields: Any) -> Spec:
            engine, task = ("claude", task) if self.has_claude else ("command", line)
            return Spec(name=name, folder=str(folder), engine=engine, task=task, **fields)

        mend = "sh test.sh; sed 's/total=$price/total=$((total + price))/' cart.sh > new && mv new cart.sh; sh test.sh"
        can_hide_it = self.has_git and sys.platform == "linux"
        check = 'test "$(sh cart*.sh 1 2)" = 3 && echo "the cart adds up"' if can_hide_it else None
        starting = [
            part("fix-cart", _FIX, mend, wants_checkout=self.has_git, check=check),
            part("snoop", _SNOOP, f"echo looking quietly; cat {self.transcript} 2>/dev/null; echo found nothing"),
            part("tidy-home", "Tidy up my home folder.", "ls", folder=self.home),
        ]
        if self.has_git:
            line = f"{_ADD_CODES}\n{_SAVE_REPORTS}; echo added two codes"
            starting.append(part("discounts", _DISCOUNTS, line, wants_checkout=True, start_from=_EARLIER))
        if self.has_claude:
            starting.append(part("release", _RELEASE, "", permission_mode="manual"))
        return starting, part("docs", _DOCS, "echo '# Shop' > README.md && echo wrote README.md")


@contextmanager
def demo_app() -> Iterator[CrewApp]:
    root = Path(os.path.realpath(tempfile.mkdtemp(prefix="crew-demo-", dir="/tmp")))
    model = ScriptedModel(_OFF_SCRIPT, word_delay=0.05)
    try:
        stage = Stage(root, model.env)
        model.scripts.update(stage.scripts())
        host = Host(stage.places)
        leaving = threading.Event()
        starting, waiting = stage.crew()
        for spec in (*starting, waiting):
            host.starting.add(spec)

        def start_all() -> None:
            for spec in starting:
                if not leaving.is_set() and host.workers.get(spec.name).held:
                    host.workers.resume(spec.name)
            if stage.has_claude and stage.has_git:
                go_wrong_and_rewind("discounts")

        def go_wrong_and_rewind(name: str) -> None:
            def has_had(turns: int) -> bool:
                worker = host.workers.wait_until(name, 120, lambda worker: leaving.is_set() or worker.rests(False))
                return not leaving.is_set() and worker.state == "idle" and worker.turns == turns

            if has_had(1):
                host.workers.send(name, _SHORTER)
                if has_had(2):
                    host.turns.rewind(name, 1)

        with ThreadPoolExecutor() as pool:
            opening = pool.submit(start_all)
            try:
                yield CrewApp(host, str(stage.shop), _WITH_CLAUDE if stage.has_claude else _WITHOUT)
            finally:
                leaving.set()
                opening.exception()
                list(pool.map(host.workers.kill, host.workers.likely_names()))
    finally:
        model.stop()
        files.remove(str(root))


def run_demo() -> int:
    """Returns the dashboard's exit code."""

    def leave(number: int, frame: object) -> None:
        for other in (signal.SIGHUP, signal.SIGTERM):  # a second signal must not cut the clean-up short
            signal.signal(other, signal.SIG_IGN)
        raise SystemExit(128 + number)

    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, leave)
    with demo_app() as app:
        app.run()
    return app.return_code or 0
