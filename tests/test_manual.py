"""The manual's links lead somewhere, and what it says of tests and guarantees is so."""

import re
import tomllib

import pytest

from confine.model import guarantees
from tests.support.world import PROJECT

pytestmark = pytest.mark.fast
PAGES = [*sorted(PROJECT.glob("*.md")), *sorted((PROJECT / "docs").rglob("*.md"))]
SECURITY = (PROJECT / "docs/security.md").read_text()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_each_promise_names_a_test_that_exists():
    promises = SECURITY.partition("## What is promised")[2].partition("\n## ")[0]
    rows = [row for row in promises.splitlines() if row.startswith("| ") and not row.endswith("| Test |")]
    code = "".join(path.read_text() for path in (PROJECT / "tests").rglob("test_*.py"))
    assert rows and all("`test_" in row for row in rows)
    assert [name for name in re.findall(r"`(test_\w+)`", promises) if f"def {name}(" not in code] == []


def test_the_table_of_guarantees_is_the_one_that_doctor_prints():
    assert [row for row in guarantees.table() if f"| {' | '.join(row)} |" not in SECURITY] == []


def audited_files(text):
    return re.findall(r"^\| \[`\S+`\]\((confine/\S+)\) \|", text, re.MULTILINE)


def test_the_files_to_audit_are_those_of_the_import_contract():
    contracts = tomllib.loads((PROJECT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (contract,) = (one for one in contracts if one["type"] == "boundary")
    listed = audited_files((PROJECT / "SECURITY.md").read_text())
    assert listed == [module.replace(".", "/") + ".py" for module in contract["modules"]]
    assert [path for path in listed if not (PROJECT / path).is_file()] == []


def test_the_files_to_audit_on_bubblewrap_have_fewer_than_5000_lines():
    listed = audited_files((PROJECT / "SECURITY.md").read_text().partition("### What Landlock replaces")[0])
    assert 0 < sum((PROJECT / path).read_text().count("\n") for path in listed) < 5000
