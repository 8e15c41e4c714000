import runpy
from pathlib import Path

from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.functions import FUNCTIONS


def test_the_manual_lists_the_library_as_it_is():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "distributions.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["updated"](page), "Run `python docs/distributions.py`."
    assert all(f"| `{name}(" in page for name in [*DISTRIBUTIONS, *FUNCTIONS])
