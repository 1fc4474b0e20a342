"""The ways to reach a host that the manual names: a jump host, a shared connection and a log-in shell."""

import re

import pytest

from tests.support.sshd import list_hosts
from tests.support.world import CREW, PROJECT, need, write


@pytest.fixture
def box(box):
    box.world.command("true")
    return box


def test_through_a_jump_host_whose_own_failure_is_named(world, box):
    through = "Host box\nProxyJump jump\nHost *\n" + box.ssh_config.read_text()
    write(box.ssh_config, through)
    assert "box:w" in world.crew("list").stdout
    write(box.ssh_config, "Host jump\nHostKeyAlias stranger\nStrictHostKeyChecking ask\n" + through)
    assert "box does not answer: Host key verification failed." in world.crew("list").stderr


def test_through_a_control_master_which_stays_open(world, box):
    write(box.ssh_config, f"{box.ssh_config.read_text()}ControlMaster auto\nControlPath {world.root}/master\n")
    ssh = ["ssh", "-F", box.ssh_config, "box"]
    assert world.run(*ssh, "-fN", capture_output=False).returncode == 0
    box.is_up = False  # it takes no new connection
    assert "box:w" in world.crew("list").stdout
    assert world.run(*ssh, "-O", "exit").returncode == 0
    assert "box does not answer" in world.crew("list").stderr


def test_through_the_manuals_log_in_shell_and_the_printed_fix_can_be_pasted(world, box):
    (line,) = re.findall(r'(?m)^command = "bash -lc .*', (PROJECT / "docs/hosts.md").read_text())
    list_hosts(world, box.entry.replace(f'command = "{CREW}"', line))
    profile = write(box.world.home / ".bash_profile", "echo The profile is broken >&2; exit 1")
    reason, fix = world.crew("list").stderr.splitlines()
    assert "crew did not start on box: The profile is broken." in reason

    (box.world.bin / "crew").symlink_to(CREW)
    write(profile, f"PATH={box.world.bin}:$PATH")
    assert "box:w" in world.crew("list").stdout
    assert world.run("sh", "-c", fix[fix.index("ssh -F") :]).stdout == world.crew("--version").stdout


def test_words_arrive_unchanged_through_a_log_in_shell_that_is_not_sh(world, box):
    write(box.profile, f'exec {need("tcsh")} -fc "$0"')
    words = ["it's", "two\nlines", "!bang", "a\\\\b", "", "--packed", "$HOME é"]

    printed = world.crew("shell", "box:w", "--", "printf", "%s|", *words).stdout

    assert printed == "|".join([*words, ""])
