"""The lines of the group terms, `(x | g)`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jbayes.errors import ModelError, Span, pointing_at
from jbayes.formulas.contrasts import Block, Cell, Monomial, coded, require_affordable
from jbayes.formulas.origins import Origins, origins
from jbayes.formulas.predictor import Predictor, indexed
from jbayes.formulas.terms import Group
from jbayes.formulas.text import Statement, as_list, as_word, equation, half_normal, label, prior
from jbayes.formulas.units import units
from jbayes.formulas.variables import Factor
from jbayes.graph.centred import CENTRED

_SPREAD = 1.5
"""The scale of an sd's prior, in the predictor's. Nearly all the spread may be between groups."""


@dataclass(frozen=True)
class _Effect:
    """One column that varies by group: a monomial, in the rows that are at some levels."""

    numbers: Monomial
    levels: Cell
    block: Block

    @property
    def title(self) -> str:
        parts = [f.word if f.is_flag and k else f"{f.word}[{f.levels[k]}]" for f, k in self.levels]
        numbers = Origins({}).factors(self.numbers)
        return ":".join([*numbers, *parts]).replace("`", "") or "Intercept"

    def columns(self, centred: Origins) -> list[str]:
        tests = [
            f.text if f.is_flag and k else f"({f.text} == {f.label(k)})" for f, k in self.levels
        ]
        return tests + centred.factors(self.numbers)


@dataclass(frozen=True)
class _Varying:
    """Effects that vary by one grouping, and share a line."""

    by: tuple[Factor, ...]
    effects: tuple[_Effect, ...]
    correlated: bool
    span: Span


def write_groups(this: Predictor, groups: Sequence[Group], has_noise: bool) -> list[str]:
    """Gives the summands. `has_noise` says that each row has a Normal error of unknown size."""
    found: list[_Varying] = []
    for group in groups:
        new = _read(this, group)
        same = [each for each in found if {*each.by} == {*new.by}]
        titles = {effect.title for each in same for effect in each.effects}
        if twice := [effect.title for effect in new.effects if effect.title in titles]:
            remedy = "Join the terms, or write the second as `(0 + x | g)`."
            raise ModelError(f"`{twice[0]}` varies by this group twice.", remedy, new.span)
        if same and not (new.correlated or same[-1].correlated):
            found[found.index(same[-1])] = replace(new, effects=same[-1].effects + new.effects)
        else:
            found.append(new)
        if has_noise and any(effect.block == Block() for effect in new.effects):
            require_repeats(new.by, new.span)
    if this.categories:
        # Each of these lines can then give every category an sd of its own.
        found = [
            replace(each, effects=some)
            for each in found
            for some in ([each.effects] if each.correlated else zip(each.effects))
        ]
    words: list[str] = []
    summands = []
    for each in found:
        words.append(word := "_".join(factor.word for factor in each.by))
        word += f"_{as_word(each.effects[0].title)}" if words.count(word) > 1 else ""
        summands += _write(this, each, word)
    return summands


def _read(this: Predictor, group: Group) -> _Varying:
    by = []
    for part in group.by:
        with pointing_at(part.span):
            by.append(this.table.factor(part.tree))
    blocks = coded(group.effects, this.table)
    effects = [_Effect(block.numbers, cell, block) for block in blocks for cell in block.cells()]
    return _Varying(tuple(by), tuple(effects), group.correlated and len(effects) > 1, group.span)


def require_repeats(factors: Sequence[Factor], span: Span | None) -> None:
    """Refuses an effect for each row, beside Normal noise of unknown size."""
    if _count(factors) == len(factors[0].codes):
        term = ":".join(factor.text for factor in factors)
        cause = f"Each level of `{term}` has one row, so its effect is the same as the noise."
        raise ModelError(cause, "Leave the term out, or use a coarser one.", span)


def _count(factors: Sequence[Factor]) -> int:
    """How many combinations of their levels have rows."""
    cells = np.zeros(len(factors[0].codes), int)
    for factor in factors:
        cells = np.unique(cells * (len(factor.levels) + 1) + factor.codes, return_inverse=True)[1]
    return int(cells.max()) + 1


def _axes(by: Sequence[Factor]) -> list[Factor]:
    """The factors that tell the groups apart. If no two schools share a class's label, one does."""
    axes = list(by)
    for factor in by:
        others = [each for each in axes if each != factor]
        if others and _count(others) == _count(axes):
            axes = others
    return axes


def _write(this: Predictor, varying: _Varying, word: str) -> list[str]:
    sheet, effects, axes = this.sheet, varying.effects, _axes(varying.by)
    # Independent effects are independent at zero, so centring would change their model.
    centred = origins({(e.numbers, e.levels) for e in effects if varying.correlated})
    blocks = list(dict.fromkeys(effect.block for effect in effects))
    unit = dict(zip(blocks, units(blocks, centred), strict=True))
    scales = half_normal(*(_SPREAD * this.scale * unit[effect.block] for effect in effects))
    require_affordable(axes, varying.span)
    if len(effects) == 1:
        sd, u = (sheet.name(kind, this.argument, word) for kind in ("sd", "u"))
        spread = prior(this.declared(sd, ()), this.with_references(scales, ()))
        distribution = this.with_references(f"Normal(0, {sd})", axes)
        sheet.effects.append([spread, prior(this.declared(u, axes), distribution)])
        return [this.product(indexed(u, axes), effects[0].columns(centred))]

    usual = [sheet.name(kind, this.argument, word) for kind in ("sd", "corr", "u")]
    sd, corr, u = (sheet.name(name, CENTRED) if centred.of else name for name in usual)
    groups, lines = [factor.text for factor in axes], []
    if [(e.numbers, e.levels) for e in effects] == _each_level(blocks[0]) and not this.categories:
        terms = blocks[0].factors[0].text
        summands = [u + as_list([*groups, terms])]
    else:
        titles = [label(effect.title) for effect in effects]
        if as_list(titles) not in sheet.lists:
            sheet.lists[as_list(titles)] = sheet.short_name("terms", this.argument, word)
            lines.append(equation(sheet.lists[as_list(titles)], [as_list(titles)]))
        terms, at = sheet.lists[as_list(titles)], groups + [":"] * bool(this.categories)
        summands = [
            this.product(u + as_list([*at, title]), effect.columns(centred))
            for effect, title in zip(effects, titles, strict=True)
        ]
    lines.append(prior(f"{sd}[{terms}]", scales, centred.where(e.numbers for e in effects)))
    distribution = f"Normal(0, {sd})"
    if varying.correlated:
        lines.append(prior(f"{corr}[{terms}, {terms}]", "LKJ(1)"))
        distribution = f"MvNormal(0, sd={sd}, corr={corr})"
    left = u + as_list([*groups, *(each.text for each in [this.categories] if each), terms])
    sheet.effects.append([*lines, prior(left, this.with_references(distribution, axes))])
    if centred.of:
        matrix = _to_zero(effects, centred)
        sheet.reported_effects.append(_at_zero(this, word, terms, matrix, usual, (sd, corr, u)))
    return summands


def _each_level(block: Block) -> list[tuple[Monomial, Cell]]:
    """The effects of `0 + f`, whose own levels can label them."""
    return [((), ((f, k),)) for f in block.factors[:1] for k in range(len(f.levels))]


def _to_zero(effects: Sequence[_Effect], centred: Origins) -> str:
    """The matrix whose rows are the centred columns, as sums of the plain ones."""
    rows = []
    for effect in effects:
        row = {(effect.numbers, effect.levels): "1"}
        for lower, negative, factors in centred.expansion(effect.numbers):
            row[lower, effect.levels] = "-" * negative + " * ".join(factors)
        rows.append(as_list(row.get((each.numbers, each.levels), "0") for each in effects))
    return as_list(rows)


def _at_zero(
    this: Predictor, word: str, terms: str, matrix: str, usual: Sequence[str], own: Sequence[str]
) -> list[Statement]:
    """The lines that give centred effects, and their sds and correlations, as lme4 does."""
    shift = this.sheet.short_name("shift", this.argument, word)
    cov = this.sheet.name("cov", this.argument, word)
    (sd, corr, u), (sd_c, corr_c, u_c) = usual, own
    lines = {
        f"{shift}[{terms}, {terms}]": matrix,
        cov: f"{shift}.T @ ({sd_c}[:, None] * {corr_c} * {sd_c}) @ {shift}",
        sd: f"sqrt(diag({cov}))",
        corr: f"{cov} / ({sd}[:, None] * {sd})",
        u: f"{u_c} @ {shift}",
    }
    return [equation(left, [right]) for left, right in lines.items()]
