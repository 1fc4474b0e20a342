"""A tool's settings reach a worker as a copy without credentials."""

import pytest

from confine.policy.given import tool_settings
from confine.policy.needs import SettingsCopy
from tests.support.world import write

pytestmark = pytest.mark.fast

FILES = {
    ".npmrc": "; HUSH\nregistry=https://me:HUSH@kept.test/\n//kept.test/:_authToken=HUSH\nlicence=HUSH\n",
    ".yarnrc": 'registry "https://kept.test/"\n"//kept.test/:_authToken" "HUSH"\n',
    ".yarnrc.yml": "npmScopes:\n  a:\n    npmRegistryServer: https://kept.test\n    npmAuthToken: HUSH\n",
    ".bunfig.toml": '[install]\nregistry = { url = "https://kept.test", token = "HUSH" }\n',
    ".config/pip/pip.conf": "[global]\nextra_index_url =\n  https://HUSH@kept.test/a\n  https://b.test/?key=HUSH\n",
    ".config/uv/uv.toml": 'publish-token = "HUSH"\n[[index]]\nurl = "https://me:HUSH@kept.test"\n',
    ".condarc": "channels:\n  - https://kept.test/t/HUSH-0123456789abcdef/main\nanaconda_upload_token: HUSH\n",
    ".cargo/config.toml": '[registries.a]\nindex = "sparse+https://kept.test/"\ntoken = "HUSH"\n[env]\nA = "HUSH"\n',
    ".config/go/env": "GOPROXY=https://me:HUSH@kept.test,direct\nGOAUTH=HUSH\n",
    ".gradle/gradle.properties": "systemProp.https.proxyHost=kept.test\nsigning.password=HUSH\nmyKey=HUSH\n",
    ".gemrc": ":sources:\n- https://me:HUSH@kept.test\n",
    ".bundle/config": 'BUNDLE_MIRROR__ALL: "https://kept.test"\nBUNDLE_GEMS__TEST: "me:HUSH"\n',
    ".config/mise/config.toml": '[tools]\nnode = "kept.test"\n[env]\nKEY = "HUSH"\n',
    ".m2/settings.xml": (
        '<settings xmlns="urn:maven"><!-- HUSH --><servers><server><password>HUSH</password></server></servers>'
        "<mirrors><mirror><url>https://kept.test</url></mirror></mirrors>"
        "<profiles><profile><properties><gpg.phrase>HUSH</gpg.phrase></properties></profile></profiles></settings>"
    ),
    ".gitconfig": (
        "[user]\nemail = me@kept.test\n[credential]\nhelper = !echo password=HUSH\n[github]\ntoken = HUSH\n"
        '[url "https://me:HUSH@forge.test/"]\ninsteadOf = https://forge.test/\n[http]\nextraHeader = Bearer HUSH\n'
        "[core]\nsshCommand = ssh -i HUSH\n"
    ),
}


def copy_of(world, name):
    found = {copy.path: copy for copy in tool_settings.copies(world.places, str(world.folder))}
    return found.get(str(world.home / name))


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "windows"])
@pytest.mark.parametrize("name", FILES)
def test_settings_are_kept_and_credentials_are_not(world, name, saved):
    write(world.home / name, saved(FILES[name]))

    copy = copy_of(world, name)

    assert "kept.test" in copy.text
    assert "HUSH" not in copy.text
    assert copy.is_redacted


def test_a_file_that_loses_nothing_is_not_said_to(world):
    write(world.home / ".npmrc", "# a comment\nignore-scripts = true\n")

    assert copy_of(world, ".npmrc") == SettingsCopy(str(world.home / ".npmrc"), "ignore-scripts = true\n")


@pytest.mark.parametrize("name", [".bunfig.toml", ".condarc", ".m2/settings.xml", ".config/pip/pip.conf"])
def test_a_file_that_cannot_be_parsed_is_withheld_whole(world, name):
    write(world.home / name, "{[ HUSH")

    assert copy_of(world, name) is None


def test_gits_copy_follows_includes_and_names_the_files_that_it_needs(world):
    world.repository()
    write(world.home / "work.gitconfig", "[user]\nemail = at@work.test\n[pull]\nrebase\n")
    includes = '[core]\nexcludesFile = ~/ignored\n[includeIf "gitdir:~/work/"]\npath = work.gitconfig\n'
    write(world.home / ".gitconfig", includes)

    copy = copy_of(world, ".gitconfig")

    assert 'email = "at@work.test"' in copy.text
    assert 'rebase = "true"' in copy.text
    assert copy.files == (str(world.home / "ignored"),)
