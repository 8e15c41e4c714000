"""Each page's fenced `python` blocks run, in order, as the cells of one notebook.

A block that shows a mistake has the line `<!-- raises -->` above it, and must be refused.
"""

import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- raises -->\n+)?^```python\n(.*?)\n```$", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page):
    return BLOCK.findall(page.read_text("utf-8"))


@pytest.fixture(scope="module")
def kernel():
    """One kernel for all the pages, since each would spend seconds importing the libraries."""
    manager = AsyncKernelManager()
    yield manager
    run_sync(manager.shutdown_kernel)()


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, kernel, tmp_path):
    afresh = f"%unload_ext jbayes\n%reset -f\n%cd {tmp_path}"
    cells = [
        nbformat.v4.new_code_cell(source, metadata={"tags": ["raises-exception"] if raises else []})
        for raises, source in [("", afresh), *blocks(page)]
    ]
    notebook = nbformat.v4.new_notebook(cells=cells)
    client = NotebookClient(notebook, km=kernel, timeout=300)
    client.execute()
    client.kc.stop_channels()
    for cell in notebook.cells:
        errors = [output.ename for output in cell.outputs if output.output_type == "error"]
        assert errors == (["ModelError"] if cell.metadata.tags else []), cell.source


def anchors(page):
    """What a link to the page may end in: its headings, as GitHub spells them."""
    text = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)$", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
