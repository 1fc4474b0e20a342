"""Files reach the user's branch through their filters, or not at all."""

import pytest

from tests.support.checkouts import Job, commit, sh, work
from tests.support.world import need, write


@pytest.fixture
def vault(world):
    need("git-crypt")
    world.repository()
    sh(world, "git-crypt init")
    commit(world, "echo '*.vault filter=git-crypt' > .gitattributes; echo colour=green > app.vault")


def stores_no_plain_text(world):
    return "=round" not in world.git("cat-file", "--batch-all-objects", "--batch")


def test_a_confined_worker_reads_and_commits_encrypted_files(world, vault):
    line = "set -e; grep green app.vault; echo a=round > new.vault; git add .; git commit -qm New"
    work(world, f"{line}; echo b=round >> app.vault")
    world.crew("merge", "w")
    assert stores_no_plain_text(world) and world.flags() == [] and world.git("status", "--porcelain") == ""
    assert (world.folder / "app.vault").read_text() == "colour=green\nb=round\n"


def test_a_commit_that_went_around_the_filter_never_reaches_the_branch(world, vault):
    job = Job(world, "rm .gitattributes; echo a=round > new.vault; git add .gitattributes new.vault; git commit -qm P")
    job.sh("git checkout -q main -- .gitattributes")
    assert "--squash" in job.refusal()
    with pytest.raises(Exception, match="may not have been through your filter"):
        job.workspace.branch(job.checkout, "crew/w")
    job.land(squash=True)
    assert stores_no_plain_text(world) and (world.folder / "new.vault").read_text() == "a=round\n"


@pytest.mark.parametrize("line", ["rm .gitattributes", "echo 'app.vault -filter' >> .gitattributes"])
def test_taking_a_file_out_from_under_its_filter_needs_trust(world, vault, line):
    assert ".gitattributes" in (words := Job(world, line).refusal()) and "--trust" in words


def test_a_filtered_file_that_was_saved_unchanged_is_no_edit(world, vault):
    job = Job(world, "touch app.vault")
    assert job.paths() == []
    job.sh("echo more >> app.vault")
    write(world.folder / "app.vault", "colour=green\n")
    job.land()


@pytest.mark.parametrize("command", ["./filter", "{folder}/filter", "sh filter", "false"])
def test_a_filter_that_fails_or_is_in_the_work_tree_lets_nothing_through(world, command):
    world.repository()
    commit(world, "printf '#!/bin/sh\\ncat' > filter; chmod +x filter; echo '*.vault filter=own' > .gitattributes")
    for side in ("clean", "smudge"):
        world.git("config", f"filter.own.{side}", command.format(folder=world.folder))
    write(world.folder / "filter", f"#!/bin/sh\ntouch {world.home}/ran; cat")
    assert "filter failed on new.vault" in Job(world, "echo a=round > new.vault").refusal()
    Job(world, "echo x > plain", "other").land()
    assert not (world.home / "ran").exists()


def test_large_files_are_there_and_come_back(world):
    need("git-lfs")
    world.repository()
    commit(world, "git lfs install; git lfs track '*.bin'; echo first > old.bin")
    line = """set -e; grep first old.bin; rm old.bin; git checkout old.bin; grep first old.bin
        echo second > new.bin; git lfs track '*.dat'; echo fourth > x.dat; git add .; git commit -qm New; echo third > loose.bin"""  # noqa: E501
    work(world, line)
    assert world.flags() == []
    world.crew("merge", "w")
    world.crew("rm", "w")
    assert sh(world, "cat new.bin loose.bin x.dat") == "second\nthird\nfourth"
    assert all("oid sha256" in world.git("show", f"HEAD:{name}") for name in ("new.bin", "loose.bin", "x.dat"))
    assert "OK" in world.git("lfs", "fsck") and world.git("status", "--porcelain") == ""


def test_line_ends_are_converted_as_the_users_git_would(world):
    world.repository()
    commit(world, "echo '*.bat text eol=crlf' > .gitattributes; printf 'a\\r\\n' > run.bat")
    Job(world, "printf 'b\\r\\n' >> run.bat").land()
    assert (
        world.git("cat-file", "-s", "HEAD:run.bat") == "4" and (world.folder / "run.bat").read_bytes() == b"a\r\nb\r\n"
    )
