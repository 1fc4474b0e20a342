"""Other machines: a real sshd on loopback, with its own keys and config, and a scratch world behind it.

The test listens, and hands each connection to `sshd -i` through a relay that can delay, count and cut its bytes.
"""

import os
import pwd
import queue
import shlex
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

from tests.support.world import CREW, World, leave_out, need, write


class Box:
    def __init__(self, near, name="box", delay=0.0):
        """`delay` is added to each round trip."""
        need("sshd")
        if self._lacks_its_folder and subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode:
            leave_out("the tests of other machines: as root, sshd needs /run/sshd or a mount namespace.")
        self.name, self.delay = name, delay
        self.world = World()
        self.world.env |= {key: near.env[key] for key in ("CREW_SANDBOX",) if key in near.env}
        self.command = CREW
        self.is_up = True
        self.budgets = iter(())
        """For each new connection, after how many bytes it is cut."""
        self.cuts = self.sent = self.received = 0
        self._near, self._folder = near, near.root / f"ssh-{name}"
        self._sockets, self._daemons = [], []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._configure()
        threading.Thread(target=self._accept, daemon=True).start()

    def _configure(self):
        folder = self._folder
        folder.mkdir()
        for key in ("host", "user"):
            subprocess.run([need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        write(folder / "known_hosts", f"{self.name} {(folder / 'host.pub').read_text()}")
        self.profile = write(folder / "profile")
        """Run at each log-in, as a shell's start-up file is."""
        variables = shlex.join(f"{key}={value}" for key, value in self.world.env.items())
        line = f'. {self.profile}; eval "$0"'
        login = f'cd; exec env -i {variables} TERM="$TERM" AGENT="$SSH_AUTH_SOCK" sh -c {shlex.quote(line)}'
        write(folder / "login", f'{login} "$SSH_ORIGINAL_COMMAND"\n')
        write(
            folder / "sshd_config",
            f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nStrictModes no\nUsePAM no\nPermitUserRC no\n"
            f"PasswordAuthentication no\nKbdInteractiveAuthentication no\nForceCommand exec sh {folder}/login\n"
            f"SetEnv HOME={self.world.home}\nKexAlgorithms curve25519-sha256\nPrintLastLog no\nPrintMotd no\n",
        )
        self.ssh_config = write(
            folder / "ssh_config",
            f"HostName 127.0.0.1\nPort {self._listener.getsockname()[1]}\nUser {pwd.getpwuid(os.getuid()).pw_name}\n"
            f"IdentityFile {folder}/user\nIdentitiesOnly yes\nHostKeyAlias {self.name}\nUpdateHostKeys no\n"
            f"UserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile /dev/null\nStrictHostKeyChecking yes\n",
        )

    @property
    def entry(self):
        return f'[hosts.{self.name}]\nssh = ["-F", "{self.ssh_config}", "{self.name}"]\ncommand = "{self.command}"\n'

    @property
    def _lacks_its_folder(self):
        return os.getuid() == 0 and sys.platform == "linux" and not os.path.isdir("/run/sshd")

    def _sshd(self):
        command = [need("sshd"), "-i", "-f", self._folder / "sshd_config", "-E", self._folder / "log"]
        if not self._lacks_its_folder:
            return command
        # As root it wants /run/sshd, which is made where only this sshd sees it.
        line = 'mount -t tmpfs -o mode=755 none /run; mkdir /run/sshd; exec "$@"'
        return ["unshare", "-m", "sh", "-c", line, "-", *command]

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if not self.is_up:
                    client.close()
                    continue
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                ours, theirs = socket.socketpair()
                with theirs:
                    self._daemons.append(
                        subprocess.Popen(self._sshd(), stdin=theirs, stdout=theirs, env={"PATH": os.defpath})
                    )
                self._sockets += [client, ours]
                budget = [next(self.budgets, float("inf"))]
                for source, target, counter in ((client, ours, "sent"), (ours, client, "received")):
                    held = queue.SimpleQueue()
                    threading.Thread(target=self._read, args=(source, held, counter, budget), daemon=True).start()
                    threading.Thread(target=self._pass_on, args=(held, source, target), daemon=True).start()

    def _read(self, source, held, counter, budget):
        with suppress(OSError):
            while budget[0] > 0 and (data := source.recv(int(min(budget[0], 2**16)))):
                budget[0] -= len(data)
                self.cuts += budget[0] <= 0
                setattr(self, counter, getattr(self, counter) + len(data))
                held.put((time.monotonic() + self.delay / 2, data))
        held.put((0, b""))

    def _pass_on(self, held, source, target):
        with suppress(OSError):
            while (item := held.get())[1]:
                time.sleep(max(item[0] - time.monotonic(), 0))
                target.sendall(item[1])
        _hang_up(source, target)

    def cut(self):
        _hang_up(*self._sockets)

    def go_down(self):
        self.is_up = False
        self.cut()

    def close(self):
        _hang_up(self._listener)
        self.go_down()
        for daemon in self._daemons:
            daemon.wait(30)
        for open_socket in (self._listener, *self._sockets):
            open_socket.close()
        self.world.close()


def _hang_up(*sockets):
    for open_socket in sockets:
        with suppress(OSError):
            open_socket.shutdown(socket.SHUT_RDWR)


def list_hosts(world, *entries):
    return write(world.home / ".config/crew/hosts.toml", "\n".join(entries))
