"""The whole message for each bad program, against the record in `messages.txt`.

In that file, `[setting]` names one of `SETTINGS`, lines that start with `>` are a program, and the
lines below those are its message. To add a case, write the program with no message. After that, or
after a change to a message, record them all again and read the diff:

    python tests/language/test_messages.py
"""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jbayes import ModelError
from jbayes.compiler import compile_model
from jbayes.language import build
from jbayes.language.syntax import parse

RECORD = Path(__file__).with_name("messages.txt")

TABLE = pd.DataFrame(
    {
        "y": [1.0, 2, 3],
        "x": [0.5, -1, 2],
        "g": ["c", "a", "b"],
        "h": ["u", "u", "v"],
        "code": [1, 2, 3],
        "gappy": [1, np.nan, 2.5],
        "who": ["a", None, "b"],
        "Score": [1.0, 2, 3],
        "day": pd.date_range("2020", periods=3),
        "rating": ["low", "high", "medium"],
    }
)
DATA = [TABLE, {"tall": np.ones((3, 1)), "other": pd.Series([1.0, 2, 3], [2, 1, 0]), "two": [1, 2]}]
SCOPE = {"np": np, "f": lambda b: 1 if b > 0 else 0, "ys": [1, 2], "thing": object()}
SCOPE |= {"pi": 0.3, "times": [3, 1, 2]}
TRIAL = pd.DataFrame({"g": list("abcabc"), "dose": range(6), "k": [0, 1, 1, 0, 1, 0]})


def check(source, data, scope=None):
    compile_model(build(source, data, scope))


def check_export(text, sep):
    check("b ~ Normal(0, 1)\ny ~ Normal(b * x, 1)", pd.read_csv(io.StringIO(text), sep=sep))


SETTINGS = {
    "syntax": parse,
    "after a prior for m": lambda text: check(f"m ~ Normal(0, 1)\n{text}", DATA, SCOPE),
    "two tables": lambda text: check(text, {"first": TABLE, "second": TABLE.copy()}),
    "trial": lambda text: check(text, TRIAL),
    "trial left in the notebook": lambda text: check(text, None, {"trial": TRIAL}),
    "expression": lambda text: build(
        "b ~ Normal(0, 1); k ~ Poisson(exp(b * dose))", TRIAL
    ).expression(text),
    "file with commas": lambda text: check_export(text, ","),
    "file with semicolons": lambda text: check_export(text, ";"),
}


def message(setting, program):
    with pytest.raises(ModelError) as caught:
        SETTINGS[setting](program)
    assert caught.value.remedy and caught.value.span
    # What a notebook function raised is JAX's wording, which changes with its version.
    return re.sub(r"(failed with) \w+: .*", r"\1 <the error>", str(caught.value))


def blocks():
    """Each paragraph of the record, with its setting and its program, which may be empty."""
    setting = None
    for block in RECORD.read_text("utf-8").strip().split("\n\n"):
        if block.startswith("["):
            setting = block.strip("[]")
        yield block, setting, "\n".join(re.findall(r"^> (.*)", block, re.MULTILINE))


def paragraph(setting, program):
    return "".join(f"> {line}\n" for line in program.split("\n")) + message(setting, program)


@pytest.mark.parametrize(
    ("recorded", "setting", "program"), [pytest.param(*b, id=b[2]) for b in blocks() if b[2]]
)
def test_message(recorded, setting, program):
    assert paragraph(setting, program) == recorded


if __name__ == "__main__":
    new = [paragraph(setting, text) if text else block for block, setting, text in blocks()]
    RECORD.write_text("\n\n".join(new) + "\n", "utf-8")
