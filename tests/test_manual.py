"""What can be checked of the manual without running it. `release/` runs it."""

import re

import pytest
from manual import PAGES, ROOT, blocks

import kinverify


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r'(?:\]\(|src=")(?!https:)([^)#"]*)#?([^)"]*)', (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_no_page_has_a_snippet_that_no_test_runs():
    found = {(page[5:-3], kind) for page in PAGES for kind in ("python", "yaml", "csv") if blocks(page, kind)}
    assert found == {
        *((page, "python") for page in ("python", "scaling", "contributing")),
        *((page, "yaml") for page in ("experiments", "backbones", "contributing")),
        ("data", "csv"),
    }


def test_the_changelog_starts_with_this_version():
    assert re.search(r"## (\S+)", (ROOT / "CHANGELOG.md").read_text())[1] == kinverify.__version__
