"""What someone who is new to jbayes tries first."""

import copy
from types import SimpleNamespace

import IPython
import pandas as pd
import pytest

import jbayes
from jbayes import ModelError

SOURCE = "a[g] ~ Normal(0, 5)\nb ~ Normal(0, 5)\ny ~ Normal(a[g] + b * x, 1)"
TABLE = pd.DataFrame({"g": list("uuvv"), "x": [0, 1, 2, 3], "y": [0.1, 1, 2, 4]}, list("pqrs"))


@pytest.fixture(scope="module")
def fit():
    return jbayes.fit(SOURCE, TABLE, method="laplace", draws=200, seed=1, quiet=True).wait()


def test_the_data_in_the_place_of_the_model_is_refused():
    with pytest.raises(ModelError, match="model's text, but this is a DataFrame"):
        jbayes.fit(TABLE, SOURCE)


@pytest.mark.parametrize(
    ("name", "words"),
    [("b", 'fit["b"]'), ("trace", "fit.idata"), ("sumary", "`summary`"), ("elbo", "has no ELBO")],
)
def test_a_missing_attribute_says_what_to_write(fit, name, words):
    with pytest.raises(AttributeError) as raised:
        getattr(copy.copy(fit), name)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    ("name", "words"),
    [("x", "first argument"), ("data", "first argument"), ("b", "fixed="), ("draw", "`draws`")],
)
def test_an_unknown_keyword_of_predict_says_what_to_write(fit, name, words):
    with pytest.raises(ModelError, match=words):
        fit.predict(**{name: 1})


def test_a_row_or_a_column_is_new_data(fit):
    assert fit.predict(TABLE.loc["r"]).equals(fit.predict(TABLE.loc[["r"]]))
    column = fit.predict(TABLE["x"], var_names="b * x")
    assert column.equals(fit.predict(TABLE[["x"]], var_names="b * x"))


def test_a_comparison_names_the_fit_that_it_refuses(fit):
    with pytest.raises(ModelError, match="`short`: Criteria average"):
        jbayes.compare(long=fit, short=fit.refit(draws=2))


def test_a_refit_is_compared_under_its_own_name_in_the_notebook(fit, monkeypatch):
    wide = fit.refit(source=SOURCE.replace("5", "50")).wait()
    shell = SimpleNamespace(user_ns={"_": wide, "alias": fit, "fit": fit, "wide": wide})
    monkeypatch.setattr(IPython, "get_ipython", lambda: shell)
    assert set(jbayes.compare(fit, wide).index) == {"fit", "wide"}


def test_a_missing_folder_is_not_blamed_on_a_full_disk(fit, tmp_path):
    with pytest.raises(ModelError, match="Check the folder"):
        fit.save(tmp_path / "absent" / "fit.nc")
