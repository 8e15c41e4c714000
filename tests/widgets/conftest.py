import logging

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import jbayes

MARKUP = "<img src=x onerror=alert(1)> $$x$$ & co"
SOURCE = """
mu       ~ Normal(0, 5)
tau      ~ HalfNormal(2)
a[group] ~ Normal(mu, tau)
shifted  ~ Bernoulli(0.5)
count    ~ Poisson(4)
y ~ Normal(a[group] + 0.1 * shifted, 1)
"""


@pytest.fixture(autouse=True)
def no_view_fails(caplog):
    """A view that raises shows the error as its page, and logs it. Here that fails the test."""
    caplog.set_level(logging.DEBUG, "jbayes.widgets.view")
    yield
    logged = [each for each in caplog.get_records("call") if each.name.startswith("jbayes")]
    for record in logged:
        if record.exc_info:
            raise record.exc_info[1]


@pytest.fixture(scope="session")
def table():
    rng = np.random.default_rng(0)
    groups = [MARKUP, *(f"g{n:02}" for n in range(39))]
    y = np.repeat(rng.normal(1, 1, 40), 5) + rng.normal(size=200)
    y[[3, 50]] = np.nan
    index = [f"row{n}" for n in range(200)]
    return pd.DataFrame({"group": np.repeat(groups, 5), "y": y}, index=index)


@pytest.fixture(scope="session")
def fit(table):
    """Groups, one with markup for a label; discrete parameters; and two gaps."""
    return jbayes.fit(SOURCE, table, seed=1, draws=1000, quiet=True).wait()


def drawn_texts(figure):
    """The texts that a Matplotlib figure shows."""
    figure.draw_without_rendering()
    found = [text for text in figure.findobj(Text) if text.get_visible()]
    axes = [axis for each in figure.axes for axis in (each.xaxis, each.yaxis)]
    # Matplotlib keeps spare ticks, with whatever labels they last had.
    spare = {tick.label1 for axis in axes for tick in [*axis.majorTicks, *axis.minorTicks]}
    spare -= {label for axis in axes for label in axis.get_ticklabels()}
    return [text for text in found if text.get_text() and text not in spare]


def words_of(figure):
    return [" ".join(text.get_text().split()) for text in drawn_texts(figure)]
