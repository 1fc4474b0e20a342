"""What the back ends share: start the entry program, judge its self-test, and only then let the worker run."""

import errno
import marshal
import os
import socket
import subprocess
import sys
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

from confine.model.denial import Denial, Report
from confine.model.errors import RUN_DOCTOR, CrewError, Refused
from confine.model.profile import Access
from confine.policy import hosts, programs
from confine.policy.network import NetworkPolicy
from confine.policy.places import WORKERS_PATH, Places
from confine.sandbox.base import Launch, Sandbox
from confine.sandbox.network.gateway import Gateway

if TYPE_CHECKING:
    from confine.sandbox.entry import Outcome, Plan
    from confine.sandbox.process_tree import ProcessTree

_START_TIMEOUT = 60.0
Ancillary = dict[int, bytes]
"""What came beside a message on the channel, by kind."""


class EntrySandbox(Sandbox):
    process: "subprocess.Popen[bytes]"

    def __init__(self, places: Places, launch: Launch, report: Report) -> None:
        self.places = places
        self.launch = launch
        self.monitor_problems = []
        self.notices = []
        self.gateway = Gateway(
            NetworkPolicy(launch.profile, launch.allowed_hosts),
            launch.proxies,
            self._blocked,
            launch.provider,
            launch.keeper_log,
        )
        self._report = report
        self._probes: list[Denial] | None = []
        self._spawned = False
        self._closed = False

    def start(self) -> Self:
        """Get as far as a passed self-test, or raise Refused with nothing left running."""
        self._channel, theirs = socket.socketpair()
        try:
            with theirs:
                self._channel.settimeout(_START_TIMEOUT)
                entry = [os.path.realpath(sys.executable), "-I", "-S", "-c", self._send_entry(), str(theirs.fileno())]
                plan = self._plan()
                self._spawn(entry, theirs.fileno(), self._channel, plan)
            self._finish(self._exchange(None)[1])
            self._judge(plan)
        except BaseException:
            self.close()
            raise
        return self

    def release(self) -> None:
        self._probes = None
        with self._channel as channel:
            try:
                channel.sendall(b"!")
                error = channel.recv(4096)  # the channel closes on a successful exec
            except ConnectionError:
                return  # it was killed meanwhile, and its exit code says so
        if error == os.strerror(errno.E2BIG).encode():
            raise CrewError("The command is too long for the system to run.", "Put it in a script, and run that.")
        if error:
            program = self.launch.command[0]
            reason = f"Can't run {program} in the sandbox: {error.decode(errors='replace')}."
            raise Refused("engine_missing", reason, "Install it, and check that the profile lets it be read.", program)

    def close(self) -> None:
        if not self._closed:  # a later launch may be using the same folders by now
            self._closed = True
            self._end()
            self.gateway.close()

    def wait(self) -> int:
        code = self.process.wait()
        return 128 - code if code < 0 else code

    def processes(self) -> list[int]:
        return self._tree.members()

    @cached_property
    def _tree(self) -> "ProcessTree":
        from confine.sandbox.process_tree import ProcessTree  # psutil

        return ProcessTree(self.process.pid)

    def _send_entry(self) -> str:
        """Puts entry.py in the channel, and returns a line that runs it. A keeper's copy of it is in a closed place."""
        with open(os.path.join(os.path.dirname(__file__), "entry.py"), "rb") as file:
            source = file.read()
        self._channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**17)  # macOS gives 8 KiB
        self._channel.sendall(source)
        return f"import os, sys; exec(os.read(int(sys.argv[1]), {len(source)}))"

    def _plan(self) -> "Plan":
        launch = self.launch
        guarded = (rule.path for rule in launch.profile.rules if rule.guard and not os.path.islink(rule.path))
        return {
            "command": list(launch.command),
            "env": {**launch.env, "PWD": launch.folder},
            "folder": launch.folder,
            "closed": [*filter(os.path.isdir, launch.profile.conversation_folders), launch.canary],
            "read_only": [path for path in ("/usr", *guarded) if launch.profile.decide(path).access is Access.READ],
            "namespaces": None,
            "stdio": [],
            "terminal": launch.owns_terminal,
        }

    def _exchange(self, plan: "Plan | None") -> tuple[bytes, Ancillary]:
        try:
            if plan:
                self._channel.sendall(marshal.dumps(dict(plan)))
            message, ancillary, _, _ = self._channel.recvmsg(65536, 4096)
        except OSError:
            message = b""
        if not message:
            raise self._failed_to_start()
        return message, {kind: data for _, kind, data in ancillary}

    def _judge(self, plan: "Plan") -> None:
        message, ancillary = self._exchange(plan)
        outcome: Outcome = marshal.loads(message)
        problem = outcome["problem"]
        unseen = None if problem else self._unreported(plan["closed"])
        if unseen:
            problem = f"the blocked attempt on {unseen} was not reported"
        if problem:
            raise Refused("self_test_failed", f"The sandbox failed its self-test: {problem}.", RUN_DOCTOR)
        self._adopt(outcome, ancillary)

    def _blocked(self, denial: Denial) -> None:
        probes = self._probes  # another thread may end the self-test
        if probes is not None:
            probes.append(denial)
        else:
            self._report(denial)

    def _unreported(self, paths: list[str]) -> str | None:
        seen = {denial.path for denial in self._probes or ()}
        return next((path for path in paths if path not in seen), None)

    def _proxy_variables(self, port: int, *, is_the_only_way: bool = False) -> dict[str, str]:
        """The variables that point programs at crew's proxy. A program that ignores them is judged all the same.

        A back end that can't divert connections passes `is_the_only_way`. A model on localhost then has to be reached
        through the proxy too, or the keeper could not put the key in.
        """
        env, url = self.launch.env, f"http://127.0.0.1:{port}"
        names = list(hosts.PROXY_VARIABLES)
        exempt: list[str] = list(hosts.LOOPBACK)
        if is_the_only_way and (provider := self.gateway.provider):
            exempt = [] if any(provider.covers("localhost", one) for one in provider.ports) else exempt
        elif self.gateway.stands_before_the_users_proxy:  # so it is used just where theirs would be
            names = [name for name in names if name in self.gateway.proxy_variables]
            exempt += filter(None, [env.get("no_proxy") or env.get("NO_PROXY")])
        skipped = "*" if "*" in exempt else ",".join(exempt)
        for_node = {} if self.gateway.stands_before_the_users_proxy else {"NODE_USE_ENV_PROXY": "1"}
        return dict.fromkeys(names, url) | dict.fromkeys(("NO_PROXY", "no_proxy"), skipped) | for_node

    def _popen(self, argv: list[str], pass_fds: Sequence[int], plan: "Plan") -> None:
        """The entry program puts the worker's stdio in place. If the launcher held it too, no pipe would ever close."""
        plan["env"][WORKERS_PATH] = plan["env"].get("PATH", "")
        plan["stdio"] = [os.dup(handle) for handle in self.launch.stdio]
        try:
            self.process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=(*pass_fds, *plan["stdio"]),
                env=programs.library_path(self.places),
                cwd="/",
                start_new_session=True,
            )
            self._spawned = True
        finally:
            for handle in plan["stdio"]:
                os.close(handle)

    def _complaint(self) -> str:
        """The last thing that the launcher said before it gave up."""
        assert self.process.stderr is not None
        os.set_blocking(self.process.stderr.fileno(), False)
        lines = (self.process.stderr.read() or b"").decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else "it ended without a word"

    @abstractmethod
    def _spawn(self, entry: list[str], entry_fd: int, channel: socket.socket, plan: "Plan") -> None:
        """Start `entry` under the profile as `self.process`, adding the back end's part to `plan`."""

    def _finish(self, ancillary: Ancillary) -> None:
        """The entry program has started, and waits. Do what is left to do before the self-test."""

    def _adopt(self, outcome: "Outcome", ancillary: Ancillary) -> None:
        """Take over what the entry program handed out, on a back end where it does."""

    @abstractmethod
    def _end(self) -> None:
        """End every process, and take back what the launch made. It is called once."""

    def _failed_to_start(self) -> Refused:
        """Why the entry program never answered."""
        return Refused("self_test_failed", f"The sandbox did not start ({self._complaint()}).", RUN_DOCTOR)

    def _reap(self) -> None:
        self._channel.close()
        if self._spawned:
            self.process.kill()
            self.process.wait()
            assert self.process.stderr is not None
            self.process.stderr.close()
