"""Turns the manual's Markdown pages into the HTML that the Help window shows."""

from __future__ import annotations

import re
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

from passlens_app import resources

CONTENTS = resources.MANUAL / "README.md"


def page_html(page: Path) -> str:
    """Returns a page as HTML. Its headings have the anchors that they have on GitHub, which its links use."""
    markdown = MarkdownIt("commonmark").enable("table")
    tokens = markdown.parse(page.read_text(encoding="utf-8"))
    for before, token in pairwise(tokens):
        if before.type == "heading_open":
            before.attrSet("id", re.sub(r"[^\w\- ]", "", token.content.lower()).replace(" ", "-"))
    html: str = markdown.renderer.render(tokens, markdown.options, {})
    return html.replace("\n</code></pre>", "</code></pre>")  # Qt would show that line break as an empty line


def pages() -> list[Path]:
    """Returns the pages in the order of the table of contents."""
    links = re.findall(r"\]\(([^)#]+\.md)", CONTENTS.read_text(encoding="utf-8"))
    return [resources.MANUAL / link for link in dict.fromkeys(links)]
