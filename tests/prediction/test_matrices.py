"""New matrices with other columns than the fitted, and remedies that work when followed."""

import numpy as np
import pandas as pd
import pytest

from jbayes import ModelError
from jbayes.prediction import predict

SOURCE = "b[X.columns] ~ Normal(0, 9)\nmu = X @ b\ny ~ Normal(mu, 1)"
X = pd.get_dummies(pd.Series(list("ABCABC")), dtype=float)


def mu(fit, new):
    return list(predict(fit, new)["mu"].values[0, 0])


@pytest.fixture(scope="module")
def fit(known):
    return known(SOURCE, {"X": X, "y": np.zeros(6)}, shape=(1, 2), b=[1, 2, 3])


@pytest.mark.parametrize("labels", ["ABCD", "AD"])
@pytest.mark.parametrize("bare", [False, True])
def test_a_dummy_for_an_unseen_level_is_refused(fit, labels, bare):
    new = pd.get_dummies(list(labels))
    with pytest.raises(ModelError, match="column 'D' that the fitted `X` lacks"):
        predict(fit, new if bare else {"X": new})


def test_a_new_dummy_is_told_from_the_baseline(known):
    table = X[["B", "C"]].assign(age=np.arange(6.0))
    fit = known(SOURCE, {"X": table, "y": np.zeros(6)}, shape=(1, 2), b=[1, 2, 3])
    with pytest.raises(ModelError, match="column 'D'"):
        predict(fit, pd.DataFrame({"B": [1, 0], "C": 0, "D": [0, 1], "age": 3}))


def test_columns_that_change_nothing_are_let_be(fit, known):
    assert mu(fit, {"X": X[:3].assign(D=0)}) == pytest.approx([1, 2, 3])
    assert mu(fit, X[:3].assign(flag=[1, 0, 0], weight=2.5)) == pytest.approx([1, 2, 3])
    source = "b[names] ~ Normal(0, 9)\nmu = X[:, names] @ b\ny ~ Normal(mu, 1)"
    picking = known(source, {"X": X, "y": np.zeros(6)}, {"names": ["B", "A"]}, (1, 2), b=[1, 2])
    assert mu(picking, {"X": X[:2].drop(columns="C").assign(D=5)}) == pytest.approx([2, 1])


def test_an_absent_dummy_is_filled_in_as_the_remedy_says(fit):
    new = pd.get_dummies(list("CA"))
    with pytest.raises(ModelError, match=r"lacks the column 'B'(.|\n)*reindex"):
        predict(fit, {"X": new})
    assert mu(fit, {"X": new.reindex(columns=X.columns, fill_value=0)}) == pytest.approx([3, 1])


def test_an_absent_matrix_is_asked_for_by_name(fit, known):
    plain = known(SOURCE.replace("X.columns", "3"), {"X": X.values, "y": np.zeros(6)}, shape=(1, 2))
    for each, form in ((fit, "columns 'A', 'B' and 'C'"), (plain, "shape (rows, 3)")):
        with pytest.raises(ModelError) as caught:
            predict(each, {"x1": [1.0], "x2": [2.0]})
        assert '{"X": ...}' in caught.value.remedy and form in caught.value.remedy
        assert "~" not in caught.value.remedy


@pytest.mark.parametrize("labels", [list("ppq"), [4, 4, 6]])
def test_an_absent_group_column_points_to_a_new_label(known, has_moments, labels):
    source = "a[g] ~ Normal(3, 2)\nmu = a[g] + x\ny ~ Normal(mu, 1)"
    fit = known(source, {"g": labels, "x": np.zeros(3), "y": np.zeros(3)})
    with pytest.raises(ModelError, match="any other label for a new group") as caught:
        predict(fit, {"x": [1]})
    assert "~" not in caught.value.remedy
    with pytest.warns(UserWarning):
        has_moments(predict(fit, {"x": [1], "g": 2 * labels[0]})["mu"], 4, 2)
