"""A formula's lines to a model's: a linear predictor for each, and the outcome's distribution."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jbayes.errors import ModelError, listing, pointing_at
from jbayes.formulas import typical
from jbayes.formulas.coefficients import write_coefficients
from jbayes.formulas.contrasts import Block, coded
from jbayes.formulas.families import Argument, family_named
from jbayes.formulas.groups import require_repeats, write_groups
from jbayes.formulas.outcome import Outcome, read_outcome
from jbayes.formulas.predictor import Predictor
from jbayes.formulas.smooths import write_smooth
from jbayes.formulas.syntax import EXAMPLE, Leaf, Line, parse
from jbayes.formulas.terms import Terms, read_terms
from jbayes.formulas.text import Sheet, as_word, equation, half_normal, prior
from jbayes.formulas.variables import Table, arguments, operand
from jbayes.language.syntax import called_name, dotted, text_of

_AXES = {"chain", "draw"}
"""The names that no variable can have."""


def write(text: str, data: Any, name: str, scope: Mapping[str, Any] | None, note: str) -> str:
    """The model's text, under comments that give the formula and the `note`."""
    if not isinstance(text, str):
        cause = f"The first argument is the formula's text, but this is a {type(text).__name__}."
        raise ModelError(cause, f"Write `jbayes.formula(text, data)`, with a text like {EXAMPLE}.")
    name, (first, *further), table = family_named(name), parse(text), Table(data, scope)
    outcome = read_outcome(first.left, name, table)
    own = [each for each in outcome.family.arguments if outcome.has_sigma or each.name != "sigma"]
    modelled = _modelled(further, own, name)
    # A parameter must not take the name of a column, or of a notebook value that the formula reads.
    read = {word for word in re.findall(r"\w+", text) if word in table.names.scope}
    sheet = Sheet({*table.names.data.names(), *read - {"sigma", *modelled}, *_AXES})
    sheet.notes += [*(line.text for line in (first, *further)), note, *outcome.notes]

    terms = read_terms(first.right, table)
    blocks = coded(terms, table)
    this = _predictor(sheet, table, outcome, terms).reaching(blocks)
    has_noise = outcome.family.gaussian and outcome.has_sigma and "Weighted" not in outcome.wrappers
    summands, cutpoints = _summands(this, terms, blocks, has_noise)
    eta = sheet.name("mu" if outcome.family.link == "identity" else "eta")
    observed = _observed(sheet, outcome)
    sheet.outcome.append(equation(eta, *summands))
    names = {each.name: _argument(this, each, modelled.get(each.name)) for each in own}
    if outcome.se:
        names["sigma"] = (
            f"sqrt({names['sigma']}^2 + {outcome.se}^2)" if "sigma" in names else outcome.se
        )
    distribution = outcome.family.distribution.format(
        eta=eta, trials=outcome.trials, cutpoints=cutpoints, **names
    )
    sheet.outcome.append(prior(observed, outcome.wrapped(distribution)))
    return sheet.written()


def _modelled(lines: Sequence[Line], own: Sequence[Argument], family: str) -> dict[str, Line]:
    """The further lines, by the argument that each models."""
    spellings = {name: each.name for each in own for name in (each.keyword, each.name)}
    found = {}
    for line in lines:
        name = spellings.get(line.left.text) if isinstance(line.left, Leaf) else None
        if name is None:
            has = listing(f"`{each.name}`" for each in own) or "none"
            raise ModelError(
                f"A further line models another argument of the family, and {family} has {has}.",
                "Priors, lines that impute and further outcomes go in the model that the formula"
                " writes. `--edit` puts it in a cell, and `jbayes.formula` returns it.",
                line.left.span,
            )
        if name in found:
            raise ModelError(f"`{name}` has two lines.", "Join their terms.", line.left.span)
        found[name] = line
    return found


def _predictor(sheet: Sheet, table: Table, outcome: Outcome, terms: Terms) -> Predictor:
    """That of the mean."""
    offset = _total_offset(terms, table)
    with pointing_at(outcome.span):
        this = Predictor(sheet, table, *typical.of_mean(outcome, table, offset))
        if outcome.family.outcome == "labels":
            return replace(this, categories=table.factor(outcome.written))
        if outcome.family.outcome == "ordinal":
            if terms.intercept is False:
                cause = "The cutpoints of an ordinal outcome are its intercepts."
                raise ModelError(cause, "Leave out the `0 +` or the `- 1`.")
            return replace(this, cutpoints=len(table.factor(outcome.tree).levels) - 1)
    return this


def _offset(call: ast.expr) -> ast.expr:
    return arguments(call, "`offset(log(exposure))`", 1)[0]


def _total_offset(terms: Terms, table: Table) -> np.ndarray:
    total = np.zeros(1)
    for part in terms.alone:
        with pointing_at(part.span):
            if called_name(part.tree) == "offset":
                total = total + table.values(_offset(part.tree), single=True)
    return total


def _summands(
    this: Predictor, terms: Terms, blocks: Sequence[Block], has_noise: bool = False
) -> tuple[tuple[list[str], list[str]], str]:
    """Writes the lines of a predictor's terms.

    Gives the summands that have coefficients and the others, and the cutpoints' name.
    """
    for block in blocks if has_noise else ():
        if len(block.factors) == 1 and not block.numbers:
            require_repeats(block.factors, block.span)
    plain, cutpoints = write_coefficients(this, blocks)
    others = write_groups(this, terms.groups, has_noise)
    for part in terms.alone:
        with pointing_at(part.span):
            if called_name(part.tree) != "offset":
                others += write_smooth(this, part.tree, blocks)
            elif this.categories:
                cause = "An offset would move all the categories alike, and so change nothing."
                raise ModelError(cause, "Make it an ordinary term.")
            else:
                plain.append(operand(_offset(part.tree)))
    return (plain, others), cutpoints


def _argument(mean: Predictor, argument: Argument, line: Line | None) -> str:
    """Writes the lines of an argument besides the mean, and gives its name."""
    sheet, name = mean.sheet, mean.sheet.name(argument.name)
    if line is None:
        sheet.coefficients.append(prior(name, argument.prior or half_normal(mean.scale)))
        return name
    blocks = coded(terms := read_terms(line.right, mean.table), mean.table)
    centre, scale = typical.of_argument(argument, mean.scale, _total_offset(terms, mean.table))
    this = Predictor(sheet, mean.table, centre, scale, argument.name).reaching(blocks)
    summands, _ = _summands(this, terms, blocks)
    sheet.outcome.append(equation(name, *summands, link=argument.link))
    return name


def _observed(sheet: Sheet, outcome: Outcome) -> str:
    """The name on the left of the last line. An expression gets one of its own."""
    text = text_of(outcome.tree)
    if dotted(outcome.tree) and text not in _AXES:
        return text
    name = sheet.name(as_word(text) if as_word(text)[0].isalpha() else "y")
    sheet.outcome.append(equation(name, [text]))
    return name
