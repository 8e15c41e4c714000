from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jbayes import ModelError
from jbayes.inference import named
from jbayes.methods import METHODS
from jbayes.notebook import flags
from jbayes.options import Options, checked_options

NOTEBOOK = {"df": pd.DataFrame({"y": [1.0]}), "x": np.ones(2), "extra": {"K": 3}, "start": {"a": 1}}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"drawz": 10}, "Did you mean `draws`"),
        ({"tune": 10}, "Here it is `warmup`"),
        ({"num_samples": 10}, "Here it is `draws`"),
        ({"method": "NUTS"}, "Did you mean `nuts`"),
        ({"method": ["nuts"]}, "one of nuts, map"),
        ({"draws": 0}, "whole number from 1"),
        ({"draws": 10.5}, "not 10.5"),
        ({"draws": True}, "not True"),
        ({"draws": float("nan")}, "not nan"),
        ({"warmup": -1}, "whole number from 0"),
        ({"chains": "4"}, "not '4'"),
        ({"seed": -1}, "`seed` must be"),
        ({"target_accept": 95}, "between 0 and 1"),
        ({"device": "cuda"}, "auto, cpu, gpu, tpu"),
        ({"init": "mode"}, "map, advi, a dict"),
        ({"executor": "localhost"}, "Client"),
        ({"cache": 3}, "path of a file"),
        ({"prior": "yes"}, "True or False"),
        ({"without": [1]}, "list of names"),
        ({"batch": 100}, "NUTS needs every row"),
    ],
)
def test_a_bad_option_is_refused_with_what_it_must_be(given, words):
    with pytest.raises(ModelError, match=words):
        checked_options(given)


def test_values_get_one_spelling():
    given = {"draws": 2e3, "seed": np.int64(3), "chains": None, "without": "qr", "cache": Path("a")}
    options = checked_options(given)
    assert options == Options(draws=2000, seed=3, without=("qr",), cache=str(Path.cwd() / "a"))
    assert type(options.draws) is type(options.seed) is int


def test_every_method_is_an_option_and_every_option_a_flag():
    assert all(callable(named(Options(method=name).method)) for name in METHODS)
    assert all(
        f"--{option.name.replace('_', '-')}" in flags.usage({}) for option in fields(Options)
    )


def test_a_line_gives_the_name_the_data_and_the_options():
    line = "m --data df, extra --draws=2e3 --target-accept .9 --data x --init start --wait"
    request = flags.parse(line + r' --cache "my runs\a.nc" --without qr merge # note', NOTEBOOK)
    assert request.name == "m"
    assert [list(item) for item in request.data] == [["df"], ["K"], ["x"]]
    assert request.options == {
        "draws": 2000,
        "target_accept": 0.9,
        "init": {"a": 1},
        "wait": True,
        "cache": r"my runs\a.nc",
        "without": ["qr", "merge"],
    }


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--data df", "needs a name"),
        ("m df", "name and then flags"),
        ("my-fit", "cannot name a variable"),
        ("class", "cannot name a variable"),
        ("m --data", "needs the name of a table"),
        ("m --data dff", "Did you mean `df`"),
        ("m --data radon.csv", "read_csv"),
        ("m --draw 10", "Did you mean `--draws`"),
        ("m -draws 10", "Did you mean `--draws`"),
        ("m --adapt-delta 0.9", "Here it is `--target-accept`"),
        ("m --draws", "takes one value"),
        ("m --draws 1 --draws 2", "takes one value"),
        ("m --draws -5", "not -5"),
        ("m --draws many", "not 'many'"),
        ("m --wait df", "takes no value"),
        ("m --init mapp", "Did you mean `map`"),
        ("m --cache 'a", "not closed"),
    ],
)
def test_a_bad_line_is_refused_with_the_remedy(line, words):
    with pytest.raises(ModelError, match=words):
        checked_options(flags.parse(line, NOTEBOOK).options)
