"""What the manual names exists, and its links lead somewhere."""

import importlib.metadata
import pkgutil
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import click
import pytest
from markdown_it import MarkdownIt

import devlint

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("rules/*.md"))]
GUIDES = sorted(ROOT.glob("tests/*/README.md"))
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)

# Released, so they must import whatever the manual says today.
RELEASED = [
    "devlint.DeviceMismatchError",
    "devlint.DeviceWarning",
    "devlint.audit",
    "devlint.cpu_state_dict",
    "devlint.guard",
    "devlint.move_optimizer",
    "devlint.simulate",
    "devlint.simulator.CannotSimulate",
    "devlint.simulator.report_for",
]
SHOWN = re.findall(r"(?<![\w./-])devlint(?:\.\w+)+", MANUAL)


@pytest.mark.parametrize("name", sorted({*RELEASED, *SHOWN}))
def test_a_name_imports(name):
    pytest.importorskip("torch")
    found = pkgutil.resolve_name(name)
    assert callable(found) or name not in RELEASED  # A subpackage of the same name would take a function's place.


def test_what_the_package_exports_is_in_the_manual():
    assert {f"devlint.{name}" for name in devlint.__all__} <= set(SHOWN)


def test_the_entry_points_load_and_have_the_commands_that_the_manual_shows():
    points = {point.group: point for point in importlib.metadata.distribution("devlint").entry_points}
    assert points["pytest11"].value == "devlint.pytest_plugin"
    assert callable(points["pytest11"].load().pytest_addoption)
    assert points["console_scripts"].value == "devlint.cli:main"
    main = points["console_scripts"].load()
    assert set(re.findall(r"`devlint ([a-z]+)", MANUAL)) == set(main.list_commands(click.Context(main)))


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    tokens, found = parse(page), []
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[index + 1].children)
            found.append(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-"))
    return {*found, *(f"{anchor}-{number}" for anchor in found for number in range(1, found.count(anchor)))}


def broken_links(page):
    parts = [part for token in parse(page) for part in token.children or ()]
    for link in filter(None, (part.attrGet("href") or part.attrGet("src") for part in parts)):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if url.scheme:
            continue
        if not target.exists() or (url.fragment and unquote(url.fragment) not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES + GUIDES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# `devlint run`, again\n[1](#devlint-run-again) [2](a.md#run) [3](b.md) `[4](c.md)`")
    assert list(broken_links(page)) == ["a.md#run", "b.md"]
