"""The left side of a formula: the outcome, and what follows its `|`."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from jbayes.data.hints import quoted
from jbayes.errors import ModelError, Span, listing, pointing_at
from jbayes.formulas.families import FAMILIES, Family
from jbayes.formulas.predictor import LOGISTIC_SD
from jbayes.formulas.syntax import Branch, Leaf, Tree, summands
from jbayes.formulas.text import label
from jbayes.formulas.variables import Table, arguments, operand, without_identity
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
_RANGE_IN_SDS = 5
"""That of a usual sample. An outcome with a longer one may have a rare level as far out."""


@dataclass
class Outcome:
    """What is observed, and how."""

    tree: ast.expr
    span: Span
    family: Family
    trials: str = ""
    se: str = ""
    has_sigma: bool = True
    """False where the known standard errors are all of the noise."""
    wrappers: dict[str, str] = field(default_factory=dict)
    """The arguments of each distribution that is made from the family's."""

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
        outcome = Outcome(without_identity(table.parse(head.text)), head.span, FAMILIES[name])
        table.left.update(names_in(outcome.tree))
        if called_name(outcome.tree) == "Surv":
            remedy = "Write `time | cens(status == 0)`, with a test that is true where censored."
            raise ModelError("Censoring follows a `|`.", remedy)
        if called_name(outcome.tree) == "cbind":
            _require_taken("trials", name)
            outcome.tree, failures, _ = arguments(outcome.tree, "`cbind(yes, no)`", 2)
            table.values(failures)
            outcome.trials = _total(outcome.tree, failures)
        table.read(outcome.tree)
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
        outcome.wrappers["Censored"] = _flags(tree, table)
        return
    table.values(tree, single=True)
    if kind == "trials":
        outcome.trials = text_of(tree)
    elif kind == "weights":
        outcome.wrappers["Weighted"] = text_of(tree)
    else:
        outcome.se = operand(tree)
        outcome.has_sigma = "sigma" in named and bool(table.values(named["sigma"], True).all())


def _flags(tree: ast.expr, table: Table) -> str:
    """The arguments of `Censored`."""
    node = table.read(tree)
    present = pd.unique(node.value[~np.isnan(node.value)])
    found = {*(present if node.levels is None else node.levels[present.astype(int)])}
    if found <= {0, 1}:
        return f"right={text_of(tree)}"
    if not (found <= {-1, 0, 1} or found <= {"left", "none", "right"}):
        shown = quoted(sorted(x if isinstance(x, str) else f"{x:g}" for x in found)).replace(
            "'", ""
        )
        raise ModelError(
            f"`cens` is true where a row is right-censored, but `{text_of(tree)}` holds {shown}.",
            f"Give it a test, `cens({operand(tree)} == ...)`, with the value of the censored rows.",
        )
    marks = [(side, mark) for side, marks in _SIDES.items() for mark in marks if mark in found]
    return (
        ", ".join(f"{side}={operand(tree)} == {label(mark)}" for side, mark in marks) or "right=0"
    )


def _check(outcome: Outcome, table: Table) -> None:
    """Refuses an outcome that needs another family. The model's own checks do the rest."""
    node, text, kind = table.read(outcome.tree), text_of(outcome.tree), outcome.family.outcome
    distinct = np.unique(node.value[~np.isnan(node.value)])
    labels = node.levels is not None and not pd.api.types.is_numeric_dtype(node.levels)
    if outcome.family is FAMILIES["binomial"] and not outcome.trials:
        if len(distinct) > 2 or not (labels or np.isin(distinct, (0, 1)).all()):
            remedy = f"Write `{text} | trials(n) ~ ...`, with the column that counts the trials."
            raise ModelError("A binomial outcome needs its number of trials.", remedy)
        outcome.family = FAMILIES["bernoulli"]
    # Labels with digits are more likely misread numbers, and have a message of their own.
    words = [] if node.levels is None or re.search(r"\d", str([*node.levels])) else [*node.levels]
    if words and kind in ("real", "positive", "count"):
        family = "bernoulli" if len(words) == 2 else "ordinal" if node.ordered else "categorical"
        cause = f"`{text}` holds labels ({quoted(words, 3)}), not numbers."
        raise ModelError(cause, f"Choose the family {family}.")


def typical(outcome: Outcome, table: Table, offset: np.ndarray) -> tuple[float, float]:
    """The centre and the scale of the linear predictor, less its offset."""
    kind = outcome.family.outcome
    if kind not in ("real", "positive", "count"):
        return 0.0, LOGISTIC_SD
    y, offset = np.broadcast_arrays(table.values(outcome.tree), offset)
    with np.errstate(all="ignore"):
        linked = (y if kind == "real" else np.log(y + 0.5 * (kind == "count"))) - offset
    if not (usable := np.isfinite(linked)).any():
        return 0.0, 1.0
    linked, y, offset = linked[usable], y[usable], offset[usable]
    centre, scale = linked.mean(), max(linked.std(), np.ptp(linked) / _RANGE_IN_SDS)
    if kind == "count":
        centre = np.log(max(y.sum(), 0.5)) - np.logaddexp.reduce(offset)
    # In logs, few counts or much censoring hide how far the rows differ.
    least = 0 if kind == "real" or (outcome.family.gaussian and not outcome.wrappers) else 1
    return float(centre), float(max(scale, least) or abs(centre) or 1)
