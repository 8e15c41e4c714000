"""The left side of a formula: the outcome, and what follows its `|`."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jbayes.data.hints import quoted
from jbayes.errors import ModelError, Span, listing, pointing_at
from jbayes.formulas.families import FAMILIES, Family
from jbayes.formulas.syntax import Branch, Leaf, Tree, summands
from jbayes.formulas.text import label
from jbayes.formulas.variables import (
    Table,
    arguments,
    operand,
    without_factor_call,
    without_identity,
)
from jbayes.language.ordering import unordered
from jbayes.language.syntax import called_name, names_in, structure_of, text_of

_ADDITIONS = {
    "trials": "`trials(n)`",
    "cens": "`cens(flag)`",
    "weights": "`weights(w)`",
    "se": "`se(s)` or `se(s, sigma=True)`",
    "trunc": "`trunc(lb=0, ub=10)`",
}
_SIDES = {"left": ("left", -1), "right": ("right", 1)}
"""How brms marks censored rows."""


@dataclass
class Outcome:
    """What is observed, and how."""

    tree: ast.expr
    written: ast.expr
    """With any `C(...)` around it, which may name a reference."""
    span: Span
    family: Family
    trials: str = ""
    se: str = ""
    has_sigma: bool = True
    """False where the known standard errors are all of the noise."""
    wrappers: dict[str, str] = field(default_factory=dict)
    """The arguments of each distribution that is made from the family's."""
    notes: list[str] = field(default_factory=list)

    def wrapped(self, distribution: str) -> str:
        for kind in ("Truncated", "Censored", "Weighted"):
            if kind in self.wrappers:
                distribution = f"{kind}({distribution}, {self.wrappers[kind]})"
        return distribution


def read_outcome(left: Tree, name: str, table: Table) -> Outcome:
    """Reads the left side for the family of this name."""
    head, *rest = left.parts if isinstance(left, Branch) and left.sign == "|" else [left]
    if not isinstance(head, Leaf):
        remedy = "Put arithmetic inside `I(...)`, as in `I(after - before) ~ x`. For a share of"
        remedy += " trials, write `k | trials(n)`."
        raise ModelError("The left side must be one outcome.", remedy, head.span)
    with pointing_at(head.span):
        tree = without_identity(table.parse(head.text))
        outcome = Outcome(without_factor_call(tree)[0], tree, head.span, FAMILIES[name])
        table.left.update(names_in(outcome.tree))
        if called_name(outcome.tree) == "cbind":
            _require_taken("trials", name)
            outcome.tree, failures, _ = arguments(outcome.tree, "`cbind(yes, no)`", 2)
            table.values(failures)
            outcome.trials = _total(outcome.tree, failures)
        table.observed = ~np.isnan(table.read(outcome.tree).value)
        table.outcome = text_of(outcome.tree)
    for sign, part in summands(rest[0]) if rest else ():
        with pointing_at(part.span):
            call = table.parse(part.text) if sign == "+" and isinstance(part, Leaf) else None
            if call is None or called_name(call) not in _ADDITIONS:
                known = listing(_ADDITIONS.values())
                raise ModelError(
                    "This cannot follow the outcome.", f"These can, with `+`: {known}."
                )
            _require_taken(called_name(call), name)
            table.left.update(names_in(call))
            _add(outcome, call, table)
    with pointing_at(head.span):
        _check(outcome, table)
    return outcome


def _require_taken(addition: str, name: str) -> None:
    if addition not in FAMILIES[name].takes:
        able = [key for key, family in FAMILIES.items() if addition in family.takes]
        remedy = f"Choose a family that does: {', '.join(able)}."
        raise ModelError(f"The family {name} takes no `{addition}`.", remedy)


def _total(successes: ast.expr, failures: ast.expr) -> str:
    """The trials of `cbind(k, n - k)` are `n`, so that predictions need no `k`."""
    is_difference = isinstance(failures, ast.BinOp) and isinstance(failures.op, ast.Sub)
    if is_difference and structure_of(failures.right) == structure_of(successes):  # type: ignore[attr-defined]
        return text_of(failures.left)  # type: ignore[attr-defined]
    return f"{text_of(successes)} + {operand(failures)}"


def _add(outcome: Outcome, call: ast.expr, table: Table) -> None:
    kind = called_name(call)
    if kind == "trunc":
        *_, bounds = arguments(call, _ADDITIONS[kind], 0, "lb", "ub")
        for bound in bounds.values():
            table.values(bound, single=True)
        ends = (f"{'lower' if key == 'lb' else 'upper'}={text_of(x)}" for key, x in bounds.items())
        outcome.wrappers["Truncated"] = ", ".join(ends)
        return
    tree, named = arguments(call, _ADDITIONS[kind], 1, *["sigma"] * (kind == "se"))
    if kind == "cens":
        tests = _censored(tree, table)
        outcome.wrappers["Censored"] = ", ".join(f"{side}={test}" for side, test in tests.items())
        for side, test in tests.items():
            # A column of events, which is the other way round, is a common slip.
            flags = table.values(table.parse(test))
            outcome.notes += [f"{np.nansum(flags):,.0f} of {flags.size:,} rows are {side}-censored"]
        return
    table.values(tree, single=True)
    if kind == "trials":
        outcome.trials = text_of(tree)
    elif kind == "weights":
        outcome.wrappers["Weighted"] = text_of(tree)
    else:
        outcome.se = operand(tree)
        outcome.has_sigma = "sigma" in named and bool(table.values(named["sigma"], True).all())


def _censored(tree: ast.expr, table: Table) -> dict[str, str]:
    """The test for the rows that are censored on each side."""
    node = table.read(tree)
    present = pd.unique(node.value[~np.isnan(node.value)])
    found = {*(present if node.levels is None else node.levels[present.astype(int)])}
    if found <= {0, 1}:
        return {"right": text_of(tree)}
    if not (found <= {-1, 0, 1} or found <= {"left", "none", "right"}):
        shown = listing(sorted(label(x) if isinstance(x, str) else f"{x:g}" for x in found))
        raise ModelError(
            f"`cens` is true where a row is right-censored, but `{text_of(tree)}` holds {shown}.",
            f"Give it a test, `cens({operand(tree)} == ...)`, with the value of the censored rows.",
        )
    marks = {side: mark for side, marks in _SIDES.items() for mark in marks if mark in found}
    marks = marks or {"right": "none"}
    return {
        side: f"{operand(tree)} {'!=' if mark == 'none' else '=='} {label(mark)}"
        for side, mark in marks.items()
    }


def _check(outcome: Outcome, table: Table) -> None:
    """Refuses an outcome that needs another family. The model's own checks do the rest."""
    node, text, kind = table.read(outcome.tree), text_of(outcome.tree), outcome.family.outcome
    distinct = np.unique(node.value[~np.isnan(node.value)])
    labels = node.levels is not None and not pd.api.types.is_numeric_dtype(node.levels)
    if outcome.family is FAMILIES["binomial"] and not outcome.trials:
        if len(distinct) > 2 or not (labels or np.isin(distinct, (0, 1)).all()):
            remedy = "Write `k | trials(n) ~ ...`, where `k` counts the successes in `n` trials."
            raise ModelError("A binomial outcome needs its number of trials.", remedy)
        outcome.family = FAMILIES["bernoulli"]
    # Labels with digits are more likely misread numbers, and have a message of their own.
    words = [] if node.levels is None or re.search(r"\d", str([*node.levels])) else [*node.levels]
    if words and kind in ("real", "positive", "count"):
        family = "bernoulli" if len(words) == 2 else "ordinal" if node.ordered else "categorical"
        cause = f"`{text}` holds labels ({quoted(words, 3)}), not numbers."
        raise ModelError(cause, f"Choose the family {family}.")
    if kind in ("ordinal", "labels") and node.levels is None and (distinct % 1).any():
        remedy = "If they are labels, make it a `pd.Categorical`. If not, choose another family."
        raise ModelError(f"`{text}` holds fractions, not labels.", remedy)
    if labels and kind == "ordinal" and not node.ordered:
        raise unordered(text, outcome.span)
    if outcome.family is FAMILIES["bernoulli"]:
        values = distinct if node.levels is None else node.levels[distinct.astype(int)]
        _require_binary(operand(outcome.tree), [*values], node.levels if labels else None)


def _require_binary(text: str, values: list[Any], labels: pd.Index | None) -> None:
    if {*values} <= {0, 1} if labels is None else len(labels) <= 2:
        return
    shown = [label(x) if isinstance(x, str) else f"{x:g}" if labels is None else x for x in values]
    remedy = f"Say which value counts as yes: `I({text} == {shown[-1]}) ~ ...`."
    if labels is not None and len(values) <= 2:
        cause = f"`{text}` has labels that no row has, besides {listing(shown)}."
        raise ModelError(cause, f"{remedy} Or drop them with `.cat.remove_unused_categories()`.")
    if len(values) > 2:
        remedy += " Or choose another family, such as ordinal, categorical or binomial."
    raise ModelError(f"`{text}` must be a yes or no, but holds {listing(shown)}.", remedy)
