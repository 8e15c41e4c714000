"""The error for a name that neither the model, the data nor the notebook has."""

from __future__ import annotations

from jbayes.data.hints import why_no_column
from jbayes.errors import ModelError, Span, did_you_mean, listing
from jbayes.language.definitions import Definitions
from jbayes.language.names import Names
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.functions import FUNCTIONS


def undefined(
    name: str, span: Span, names: Names, lines: Definitions, finished: bool
) -> ModelError:
    """The error for an undefined name, with the likeliest remedy.

    `finished` says that the name is in an expression of a model that can take no more lines.
    """
    known = [*names.options(name), *lines.derived, *lines.random]
    otherwise = f"Give it a prior, `{name} ~ ...`, or add it to the data."
    if finished:
        usable = dict.fromkeys([*lines.random, *lines.derived, *names.columns])
        otherwise = f"An expression can use the model's names: {listing(usable, 12)}."
    elif table := names.table_with(name):
        otherwise = f"It is a column of `{table}`: add `--data {table}`, or pass that as data."
    if name in FUNCTIONS or name in DISTRIBUTIONS:
        otherwise = f"To call the built-in, write `{name}(...)`. {otherwise}"
    if name.endswith(".shape"):
        otherwise = "The rows are counted by `len(X)`, and the columns by `len(X.T)`."
    elif name == "e" and span.text[span.end :].lstrip().startswith(("^", "**")):
        otherwise = "Write `exp(...)`."
    elif name in ("i", "j") and span.text[: span.start].rstrip().endswith(("[", ",")):
        otherwise = f"A line stands for all the rows at once: drop each `[{name}]`."
    remedy = did_you_mean(name, known, "") or why_no_column(name, names.data.names())
    return ModelError(f"`{name}` is not defined.", remedy or otherwise, span)
