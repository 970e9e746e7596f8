"""The manual's links lead somewhere, and so do the source's mentions of its pages."""

import re
import subprocess
from collections import Counter

import pytest

from harness.house import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]
CODE_BLOCK = re.compile(r"^```.*?^```$", re.DOTALL | re.MULTILINE)
CODE_SPAN = re.compile(r"(`+).+?\1")
LINK = re.compile(r"\]\(([^)\s]+)\)")
HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)
MENTION = r"\bdocs/[A-Za-z0-9_/-]+\.md(#[a-z0-9_-]+)?"


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def relative_links(page):
    links = LINK.findall(CODE_SPAN.sub("", prose(page)))
    return [link for link in links if "://" not in link]


def anchors(page):
    """As GitHub makes them: a heading that is repeated gets a number."""
    seen = Counter()
    for heading in HEADING.findall(prose(page)):
        slug = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        yield f"{slug}-{seen[slug]}" if seen[slug] else slug
        seen[slug] += 1


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_relative_link_and_anchor_resolves(page):
    assert [link for link in relative_links(page) if not resolves(link, page)] == []


def test_the_index_links_to_every_page():
    index = REPOSITORY / "docs/README.md"
    linked = {index.parent / link.partition("#")[0] for link in relative_links(index)}
    assert set(REPOSITORY.glob("docs/**/*.md")) - linked == {index}


def test_every_page_that_the_source_names_exists():
    search = ["git", "grep", "--untracked", "-I", "--only-matching", "-E", MENTION, "--", ":!*.md"]
    found = subprocess.check_output(search, cwd=REPOSITORY, text=True).splitlines()
    top = REPOSITORY / "README.md"
    assert [line for line in found if not resolves(line.rpartition(":")[2], top)] == []
