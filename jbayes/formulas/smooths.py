"""The lines of `s(x)` and `gp(x)`."""

from __future__ import annotations

import ast
from collections.abc import Sequence

import numpy as np

from jbayes.errors import ModelError
from jbayes.formulas.contrasts import Block
from jbayes.formulas.predictor import Predictor
from jbayes.formulas.text import as_list, as_word, number, prior, rounded_up
from jbayes.formulas.variables import Factor, arguments, require_varied
from jbayes.language.syntax import called_name, text_of

_SPLINE = "`s(x)`, `s(x, by=g, k=10, period=12)`, or for a surface `gp(x, z)`"
_PROCESS = '`gp(x)`, `gp(x, z)` or `gp(x, by=g, kernel="matern52", period=12)`'
_LENGTH_SHAPE = 3
"""Of a length's inverse gamma prior. With a third of the input's range for its scale, 98% lies
between a twenty-fifth and three quarters of that range, and next to none where a curve is noise."""


def write_smooth(this: Predictor, call: ast.expr, blocks: Sequence[Block]) -> list[str]:
    """Gives the summands. `blocks` are the predictor's coefficients."""
    if not (outcome := this.categories):
        return [_curve(this, call, blocks, "")]
    summands = []
    for level in (each for each in outcome.used if each != outcome.reference):
        curve = _curve(this, call, blocks, as_word(str(outcome.levels[level])))
        summands.append(f"{curve}[:, None] * (levels({outcome.text}) == {outcome.label(level)})")
    return summands


def _curve(this: Predictor, call: ast.expr, blocks: Sequence[Block], category: str) -> str:
    sheet, kind = this.sheet, called_name(call)
    if kind == "s":
        *inputs, named = arguments(call, _SPLINE, 1, "by", "k", "period")
    else:
        *inputs, named = arguments(call, _PROCESS, None, "by", "kernel", "period")
    texts, ranges = [*map(text_of, inputs)], [_range(this, each) for each in inputs]
    words, options = [*map(as_word, texts)], {key: text_of(tree) for key, tree in named.items()}
    if kind == "s" and any([x.text for x in b.numbers] == texts and not b.factors for b in blocks):
        cause = f"`{text_of(call)}` has a straight line in it, so `{texts[0]}` counts twice."
        raise ModelError(cause, f"Leave out the term `{texts[0]}`.")
    if "by" in named:
        if not isinstance(by := this.table.variable(named["by"]), Factor):
            cause = f"`by=` takes labels, but `{by.text}` holds numbers."
            raise ModelError(cause, f"For a curve at each of its values, write `by=C({by.text})`.")
        words, options["by"] = [*words, by.word], by.text
    name = sheet.name(kind, this.argument, *words, category)
    sd, settings = sheet.name("sd", name), "".join(f", {k}={v}" for k, v in options.items())
    # The tail is heavy, since a curve with many bends needs an sd of many times its own size.
    lines = [prior(sd, f"HalfStudentT(3, {number(rounded_up(this.scale))})")]
    if kind == "s":
        lines.append(prior(name, f"Spline({texts[0]}, {sd}{settings})"))
    else:
        # With a period, distances are chords of a unit circle.
        scales = ["2" if "period" in named else number(rounded_up(each / 3)) for each in ranges]
        length, several = sheet.name("length", name), len(inputs) > 1
        x, scale = (as_list(each) if several else each[0] for each in (texts, scales))
        left = f"{length}[{len(inputs)}]" if several else length
        lines.append(prior(left, f"InverseGamma({_LENGTH_SHAPE}, {scale})"))
        lines.append(prior(name, f"GP({x}, {length}, {sd}{settings})"))
    sheet.effects.append(lines)
    return name


def _range(this: Predictor, tree: ast.expr) -> float:
    values = np.unique(this.table.points(tree))
    values = values[~np.isnan(values)]
    require_varied(text_of(tree), [f"{x:g}" for x in values[:2]])
    return float(np.ptp(values))
