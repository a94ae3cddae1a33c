"""The manual stays short, and its links, paths and commands are real."""

import re
import shlex

import pytest
import typer

from passlens_app import cli
from tests.support.paths import ROOT

DOCS = ROOT / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]
SOURCE_ROOTS = [ROOT, ROOT / "compiler/passlens", ROOT / "app/passlens_app", ROOT / "benchmarks"]
MAX_USER_WORDS = 14_000
COMMANDS = typer.main.get_command(cli.app).commands

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    """Yields the file and the anchor of each link and picture."""
    for target in re.findall(r"\]\(([^)]+)\)", prose(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_user_pages_stay_short():
    text = " ".join(page.read_text() for page in MANUAL if not page.is_relative_to(DOCS / "internals"))
    text, operator_tables = re.subn(r"<!-- operators -->.*?<!-- end -->", "", text, flags=re.DOTALL)
    assert operator_tables == 1
    assert len(text.split()) <= MAX_USER_WORDS


@each_page
def test_links_and_pictures_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_the_index_lists_every_page_and_every_picture_is_shown():
    index = DOCS / "README.md"
    assert set(MANUAL) - {index} <= {path for path, _ in links(index)}
    assert set((DOCS / "images").iterdir()) <= {path for page in PAGES for path, _ in links(page)}


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL], ids=lambda page: page.name)
def test_source_paths_exist(page):
    text = page.read_text()
    paths = {
        *re.findall(r"`([\w/]+\.py|\w[\w/]*/)[` ]", text),
        *re.findall(r"(?<!\w/)\b(?:benchmarks|docs|resources|scripts|tests)/[\w/.-]*\w", text),
    } - {"dist/"}  # `make installer` creates it
    assert [path for path in paths if not any((root / path).exists() for root in SOURCE_ROOTS)] == []


@each_page
def test_the_commands_shown_are_understood(page):
    blocks = "".join(re.findall(r"```(?:sh|bash)\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", "")
    for line in re.findall(r"^(?:\.venv/bin/)?passlens ([a-z-]+ [^|\n]*)", blocks, re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        COMMANDS[name].make_context(name, words)  # raises on an unknown flag or a missing argument


@pytest.mark.parametrize("name", [name for name, command in COMMANDS.items() if not command.hidden])
def test_the_reference_lists_every_flag(name):
    reference = (DOCS / "reference/commands.md").read_text()
    options = [each.opts for each in COMMANDS[name].params if each.opts[0].startswith("-")]
    assert f"`{name}" in reference
    assert [names for names in options if not any(re.search(f"[` ]{each}[` ]", reference) for each in names)] == []
