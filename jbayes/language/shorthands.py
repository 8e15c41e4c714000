"""Shorthands: `~` lines that stand for several lines, and are replaced by those before any check.

To add one, write its expansion and give it a row in `SHORTHANDS`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from jbayes.data import Data
from jbayes.errors import ModelError
from jbayes.language.arguments import named_arguments
from jbayes.language.baseline import BASELINE_PARAMS, baseline
from jbayes.language.smooths import GP_PARAMS, SPLINE_PARAMS, gaussian_process, spline
from jbayes.language.syntax import Statement, called_name, generated, text_of
from jbayes.language.templates import Template
from jbayes.library.distributions import DISTRIBUTIONS, Param
from jbayes.library.distributions.sequential import BY_AND_ALONG

Arguments = Mapping[str, ast.expr]


@dataclass(frozen=True)
class Shorthand:
    """What is written like a distribution, and stands for several lines."""

    name: str
    params: tuple[Param, ...]
    doc: str
    """What it is, as the subject of a sentence."""
    expand: Callable[[Statement, Arguments], Sequence[Statement]]
    """The lines for a line that uses it, given the arguments by name. One has the line's name."""
    observable: bool = False
    """Whether the name on the left may be data."""


def shorthand_in(line: Statement) -> Shorthand | None:
    """The shorthand that a line uses, if any."""
    return SHORTHANDS.get(called_name(line.value)) if line.kind == "~" else None


def expanded(line: Statement, data: Data) -> list[Statement]:
    """The plain lines that a line stands for."""
    shorthand = shorthand_in(line)
    if shorthand is None:
        return [line]
    if line.name in data and not shorthand.observable:
        remedy = "Use it for a parameter, and let the data depend on that."
        raise ModelError(f"{shorthand.doc} cannot be observed.", remedy, line.span)
    assert isinstance(line.value, ast.Call)
    parts = shorthand.expand(line, named_arguments(line.value, shorthand.name, shorthand.params))
    return [plain for part in parts for plain in expanded(part, data)]


_DEFAULT_ATOMS = 100
"""The weight that truncation loses is about exp(-atoms / alpha): under 1e-4 up to alpha = 10."""

_STICK_BREAKING = Template("""
    NAME_sticks[K - 1] ~ Beta(1, alpha)
    NAME_weights = stick_breaking(NAME_sticks)
    NAME_atoms[K, EVENT] ~ base
    NAME_cluster[ENTRIES] ~ Categorical(NAME_weights)
    NAME[AXES] = NAME_atoms[NAME_cluster]
""")


def _dirichlet_process(line: Statement, given: Arguments) -> list[Statement]:
    """Truncated stick-breaking (Ishwaran and James, 2001). The last axes are those of one atom."""
    base = DISTRIBUTIONS.get(called_name(given["base"]))
    ranks = [
        getattr(k.value, "value", None)
        for k in getattr(given["base"], "keywords", ())
        if k.arg == "axes"
    ]
    split = len(line.axes) - int(next(iter(ranks), None) or (base.event_rank if base else 0))
    if split < 1:
        remedy = f"Declare them: `{line.name}[group] ~ DP(...)`."
        raise ModelError("A Dirichlet process needs entries to share it.", remedy, line.span)
    axes = {"ENTRIES": line.axes[:split], "EVENT": line.axes[split:]}
    return _STICK_BREAKING.filled(line, {"K": _DEFAULT_ATOMS, **given}, axes)


ROW_NUMBER, NEXT_STATE = "`row number", "`next state"
"""The calls of `calls/markov.py`. No name in a model has a backtick."""


def _markov(line: Statement, given: Arguments) -> list[Statement]:
    """`Categorical(lag(P[NAME], init=start))`, but each step takes the `P` of its own row."""
    order = "".join(f", {name}={name}" for name in ("by", "along") if name in given)
    start = ", start" if "start" in given else ""
    template = Template(f"NAME[AXES] ~ Categorical(NEXT(lag(ROW(NAME), init=0{order}), P{start}))")
    names = {"ROW": ROW_NUMBER, "NEXT": NEXT_STATE}
    calls = {word: generated(ast.Name(name), line.span, word) for word, name in names.items()}
    (plain,) = template.filled(line, {**given, **calls})
    (chances,) = plain.value.args  # type: ignore[attr-defined]
    chances.generated_text = f"{text_of(given['P'])}[lag({line.name})]"
    return [plain]


_DP_PARAMS = Param("alpha"), Param("base", kind="distribution"), Param("K", optional=True)
_MARKOV_PARAMS = Param("P"), Param("start", optional=True), *BY_AND_ALONG
_ROWS = [
    Shorthand("Baseline", BASELINE_PARAMS, "An effect with a baseline", baseline),
    Shorthand("DP", _DP_PARAMS, "A Dirichlet process", _dirichlet_process),
    Shorthand("Markov", _MARKOV_PARAMS, "A Markov chain", _markov, observable=True),
    Shorthand("Spline", SPLINE_PARAMS, "A spline", spline),
    Shorthand("GP", GP_PARAMS, "A Gaussian process", gaussian_process),
]
SHORTHANDS = {shorthand.name: shorthand for shorthand in _ROWS}
