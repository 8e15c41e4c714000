import pytest

from .driver import chromium
from .driver import jupyter as start


@pytest.fixture(scope="session")
def jupyter(tmp_path_factory):
    """One server and one browser. `jupyter.notebook(*cells)` opens a notebook in them."""
    if chromium() is None:
        pytest.skip("The browser tests need Chromium on PATH, or in JBAYES_CHROMIUM.")
    with start(tmp_path_factory.mktemp("jupyter")) as running:
        yield running
