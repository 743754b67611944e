import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import bnppl as bn
from bnppl.cli import app
from tests import api_page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def read_page(page):
    return page.read_text(encoding="utf-8")


def extract_code(page, language="python"):
    """Return a page's code blocks at their original line numbers, so that tracebacks match."""
    pieces = re.split(rf"(?ms)(?<=^```{language}\n)(.*?)(?=^```)", read_page(page))
    return "".join(
        text if index % 2 else "\n" * text.count("\n") for index, text in enumerate(pieces)
    )


def find_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", read_page(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.docs
@pytest.mark.parametrize(
    "page", [p for p in PAGES if extract_code(p).strip()], ids=lambda p: p.name
)
def test_docs_examples_run_without_warnings(page, tmp_path):
    process = subprocess.run(
        [sys.executable, "-c", extract_code(page)],
        cwd=tmp_path,
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    assert "Warning:" not in process.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_docs_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", read_page(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in find_anchors(target), f"{path}#{anchor}"


def test_api_page_is_current_and_complete():
    text = read_page(api_page.PAGE)
    assert text == api_page.render_page(), "Run: python -m tests.api_page"
    assert [name for name in bn.__all__ if f"`bn.{name}`" not in text] == []
    assert re.findall(r"(?m)^.* \|  \|$", text) == [], "These need docstrings."


def test_docs_list_every_command():
    documented = re.findall(r"(?m)^\| `bnppl (\w+)", read_page(ROOT / "docs/command-line.md"))
    assert set(documented) == {name for name in app if not name.startswith("-")}
