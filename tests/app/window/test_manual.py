"""The Help window."""

import re
import tomllib
from pathlib import Path

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QAction

from passlens_app import resources
from passlens_app.presentation import manual
from passlens_app.window.manual import ManualWindow


def choose(window, text):
    next(action for action in window.findChildren(QAction) if action.iconText() == text).trigger()
    (opened,) = window.findChildren(ManualWindow)
    return opened


def test_help_opens_the_manual_and_the_glossary(qtbot, window):
    help_window = choose(window, "Manual")
    page = help_window.page
    assert help_window.isVisible() and page.toPlainText().startswith("Your first profile")
    picture = re.search(r'<img src="([^"]+)"', page.toHtml())[1]
    assert page.document().resource(page.document().ResourceType.ImageResource, QUrl(picture)).width() == 720

    help_window.contents.anchorClicked.emit(QUrl("reference/window.md"))
    page.anchorClicked.emit(QUrl("../internals/measuring.md#disturbances"))
    assert page.path == resources.MANUAL / "internals/measuring.md" and page.verticalScrollBar().value() > 0
    qtbot.mouseClick(help_window.back, Qt.MouseButton.LeftButton)
    assert page.toPlainText().startswith("The window")

    assert "Split-K, split-KV" in choose(window, "Glossary").page.toPlainText()


def test_the_search_goes_on_to_other_pages(qtbot, window):
    help_window = choose(window, "Manual")
    qtbot.keyClicks(help_window.search, "tensor memory accelerator, which\r")
    assert help_window.page.path == resources.MANUAL / "reference/glossary.md"
    assert help_window.page.textCursor().selectedText() == "Tensor Memory Accelerator, which"
    qtbot.keyClicks(help_window.search, "zzz\r")
    assert help_window.outcome.text() == "No page has this text."


def test_every_link_leads_to_a_heading_or_file_that_the_wheel_holds():
    root = resources.MANUAL.parent
    wheel = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    packed = [root / name for name in wheel["force-include"]]
    html = {
        page: manual.page_html(page) for each in packed for page in (each.rglob("*.md") if each.is_dir() else [each])
    }
    links = [(page, link) for page, text in html.items() for link in re.findall(r'(?:href|src)="([^"]+)"', text)]
    assert len(links) > 50
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = Path(page.parent / name).resolve() if name else page
        assert target.is_file() and any(map(target.is_relative_to, packed)), (page, link)
        assert not anchor or f'id="{anchor}"' in html[target], (page, link)
