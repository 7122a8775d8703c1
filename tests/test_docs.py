import re
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.commands import all_commands
from tests.support.processes import ROOT

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*ROOT.glob("*.md"), *MANUAL, *ROOT.glob("examples/**/README.md"), *ROOT.glob("benchmarks/*.md")]


def undocumented(commands, text):
    return [words for words in commands if not re.search(rf"(substrate |`){' '.join(words)}(?![\w-])", text)]


def broken_links(page):
    inline = [child for token in parse(page) for child in token.children or []]
    links = [token.attrs.get("href") or token.attrs.get("src") for token in inline]
    return [link for link in links if link and not leads_somewhere(page, urlsplit(link))]


def leads_somewhere(page, link):
    if link.scheme or link.netloc:
        return True
    target = page.parent / unquote(link.path) if link.path else page
    return target.exists() and (not link.fragment or target.suffix != ".md" or link.fragment in anchors(target))


def anchors(page):
    headings = [text.content for start, text in pairwise(parse(page)) if start.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def test_the_manual_mentions_every_command():
    assert undocumented(all_commands(), "\n".join(page.read_text(encoding="utf-8") for page in MANUAL)) == []


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_these_checks_notice_what_they_are_for(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`\n[1](page.md#a-b) [2](#c) ![3](gone.png) `[4](code)`, `substrate get` or list\n")
    assert broken_links(page) == ["#c", "gone.png"]
    assert undocumented([("get",), ("list",)], page.read_text()) == [("list",)]
