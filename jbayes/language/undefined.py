"""The error for a name that neither the model, the data nor the notebook has."""

from __future__ import annotations

from collections.abc import Iterable

from jbayes.data.hints import as_date_part, why_no_column
from jbayes.errors import ModelError, Span, did_you_mean, listing
from jbayes.language.definitions import Definitions
from jbayes.language.names import Names
from jbayes.language.protocols import Resolver
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.functions import FUNCTIONS


def undefined(
    name: str, span: Span, names: Names, lines: Definitions, finished: bool
) -> ModelError:
    """The error for an undefined name, with the likeliest remedy.

    `finished` says that the name is in an expression of a model that can take no more lines.
    """
    written = [name for name, line in lines.random.items() if line.part is None]
    known = [*names.options(name), *lines.derived, *written]
    otherwise = f"Give it a prior, `{name} ~ ...`, or add it to the data."
    if finished:
        usable = dict.fromkeys([*written, *lines.derived, *names.columns])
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
    owner, _, part = name.rpartition(".")
    owner = owner.removesuffix(".dt")
    of_date = as_date_part(owner, part) if owner in names.data else ""
    remedy = of_date or did_you_mean(name, known, "") or why_no_column(name, names.data.names())
    return ModelError(f"`{name}` is not defined.", remedy or otherwise, span)


def or_no_column(error: ModelError, builder: Resolver, names: Iterable[str]) -> ModelError:
    """The error about a series, which may be latent only because no column has its name."""
    lines, columns = builder.definitions, builder.names.data.names()
    for name in names:
        line = None if name in lines.derived else lines.random.get(name)
        if line and not line.axes and not lines.is_data(name):
            hint = did_you_mean(name, columns) or why_no_column(name, columns)
            remedy = f"{hint} Otherwise: {error.remedy}" if hint else error.remedy
            return ModelError(f"{error.cause} No column is named `{name}`.", remedy, error.span)
    return error
