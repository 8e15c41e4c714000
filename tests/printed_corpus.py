"""A pytest plugin that checks the printed program of every model that other tests build.

    PYTHONPATH=tests pytest -p printed_corpus tests/language tests/compiler tests/test_docs.py

A test is skipped once its first model agrees, or has said why it cannot be printed; `-rs` lists
those. It takes about a second a model.
"""

import numpy as np
import pytest

from jbayes import language
from jbayes.errors import ModelError
from jbayes.language import checking

_build, _seen = checking.build, set()


def _checked(source, *args, **options):
    from printed import densities

    graph = _build(source, *args, **options)
    if graph.prior or graph.hidden or source in _seen:
        pytest.skip("nothing new to check")
    _seen.add(source)
    try:
        theirs, ours = np.nan_to_num(list(densities(graph)), nan=-1e300, neginf=-1e300).T
    except ModelError as error:
        pytest.skip(error.cause)
    np.testing.assert_allclose(theirs, ours, rtol=1e-6, atol=1e-6, err_msg=source)
    pytest.skip("the printed program agrees")


def pytest_configure():
    # Not on import, since the search for doctests imports this file in every run.
    checking.build = language.build = _checked
