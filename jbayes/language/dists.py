"""The right-hand side of a `~` line: its arguments by name, and its axes."""

from __future__ import annotations

import ast
import functools
from dataclasses import replace
from typing import Any

import numpy as np

from jbayes.errors import ModelError, Span, did_you_mean
from jbayes.graph.axes import Axes, Axis, describe, join, same_axis, same_rows
from jbayes.graph.evaluate import with_unknown_arguments
from jbayes.graph.masses import deciding
from jbayes.graph.nodes import Dist, Input, Node, Random, ancestors, head, tail
from jbayes.graph.ops import axes_to_match, moved, repeated
from jbayes.language import links
from jbayes.language.arguments import bind
from jbayes.language.conversions import whole_number
from jbayes.language.covariances import as_one_matrix
from jbayes.language.grouping import between_levels, per_level
from jbayes.language.maps import read_map
from jbayes.language.protocols import Reads
from jbayes.language.sequences import by_entry, by_lag, row_by_row
from jbayes.language.series import read_series
from jbayes.language.shorthands import SHORTHANDS
from jbayes.language.syntax import dotted, names_in, span_of, text_of
from jbayes.language.undefined import or_no_column
from jbayes.library.distributions import DISTRIBUTIONS, Choice, Distribution, Param
from jbayes.library.distributions.gaussian import SD
from jbayes.library.distributions.shifted import Shifted

_ELSEWHERE = {
    "Gaussian": "Normal", "N": "Normal", "dnorm": "Normal", "MultivariateNormal": "MvNormal",
    "TruncatedNormal": "Truncated(Normal(...), lower=...)", "InvGamma": "InverseGamma",
    "ZeroInflatedPoisson": "ZeroInflated(Poisson(...), p_zero=...)",
    "NormalMixture": "Mixture(w, Normal(mu, sigma))", "DirichletProcess": "DP",
    "Hurdle": "ZeroInflated(Truncated(Poisson(...), lower=1), p_zero=...)",
    "InverseGaussian": "Wald", "GEV": "GenExtreme", "MultivariateStudentT": "MvStudentT",
    "ChiSquared": "Gamma(nu / 2, 1 / 2)", "Wishart": "LKJ", "LKJCorr": "LKJ",
}  # fmt: skip
_YIELDING = frozenset((
    "AsymmetricLaplace", "DirichletMultinomial", "ExGaussian", "GenExtreme", "Gompertz", "LKJ",
    "LogLogistic", "MvStudentT", "OrderedProbit", "Shifted", "SkewNormal", "Wald",
))  # fmt: skip
"""A notebook's own distribution of such a name is used in its place, as older models expect."""
_IN_LOG_SPACE = {"logit": links.logit_of, "log": links.log_of}


def read_distribution(read: Reads, tree: ast.expr, axes: Axes, components: bool = False) -> Dist:
    """A distribution for a variable on `axes`, if it has any yet.

    `components` says that its last axis lists the components of a mixture.
    """
    span = span_of(tree)
    if isinstance(tree, ast.IfExp):
        parts = zip(Choice.params, (tree.test, tree.body, tree.orelse), strict=True)
        dist = _family(read, Choice, {p.name: (p, t) for p, t in parts}, axes, span, components)
        yes, no = dist.arguments["yes"].text, dist.arguments["no"].text
        return replace(dist, text=f"{yes} if {text_of(tree.test)} else {no}")
    name = dotted(tree.func if isinstance(tree, ast.Call) else tree)
    if not isinstance(tree, ast.Call) or name is None:
        remedy = f"Add its arguments: `{name}(...)`." if name in DISTRIBUTIONS else (
            "Write `y ~ Normal(a + b * x, sigma)`, or use `=` for a derived quantity."
        )  # fmt: skip
        raise ModelError("A distribution must stand here.", remedy, span)
    if name in _YIELDING and (own := _of_the_notebook(read, name, tree, axes, components)):
        return own
    if name in DISTRIBUTIONS:
        family = DISTRIBUTIONS[name]
        dist = _family(read, family, bind(tree, name, family.params), axes, span, components)
        stepped = any(tree is line.value for line in read.builder.definitions.autoregressions)
        return row_by_row(read, dist, axes) if stepped else dist
    if name in SHORTHANDS:
        cause = f"`{name}` cannot be a part of another distribution."
        raise ModelError(cause, "Give it a line.", span)
    if own := _of_the_notebook(read, name, tree, axes, components):
        return own
    last = name.rpartition(".")[2]
    remedy = did_you_mean(last, [*DISTRIBUTIONS, *SHORTHANDS], "Tab lists them.")
    if last in _ELSEWHERE or last in DISTRIBUTIONS:
        remedy = f"Write `{_ELSEWHERE.get(last, last)}`."
    raise ModelError(f"`{name}` is not a distribution.", remedy, span_of(tree.func))


def _of_the_notebook(
    read: Reads, name: str, tree: ast.Call, axes: Axes, components: bool
) -> Dist | None:
    """The notebook's distribution of this name, unless it fails and a built-in has the name too."""
    if (function := read.builder.names.function(name)) is None:
        return None
    from jbayes.language.foreign import read_foreign  # It loads JAX and NumPyro.

    def arrange(node: Node) -> Node:
        by_row = components and _by_row(read, node, axes, own_event=False)
        return moved(node, 0, -1) if by_row else node

    try:
        return read_foreign(read, function, tree, axes, arrange)
    except ModelError:
        if name not in DISTRIBUTIONS:
            raise
    del read.builder.names.notebook[name]
    return None


def _family(
    read: Reads,
    family: type[Distribution],
    given: dict[str, tuple[Param, ast.expr]],
    axes: Axes,
    span: Span,
    components: bool,
) -> Dist:
    arguments: dict[str, Any] = {}
    params, words = {}, []
    order = {written: tree for written, (param, tree) in given.items() if param.kind == "series"}
    for written, (param, tree) in given.items():
        if written in order:
            continue
        value = _argument(read, written, param, tree, axes, components)
        if param.core.startswith("t"):
            value = by_entry(read, value, axes, components, len(param.core) - 1)
        spelling, arguments[spelling] = _in_log_space(written, param, value)
        params[spelling] = param
        words.append(f"{written}={_words(value, tree)}")
    parts = [d for a in arguments.values() for d in _listed(a) if isinstance(d, Dist)]
    if whole := next((part for part in parts if part.opaque), None):
        raise ModelError(
            f"`{whole.family.__name__}` does not treat each row by itself, so it cannot be a part"
            " of another distribution.",
            "Work out in the model whatever reads across rows, such as `mean(x)`, and pass every"
            " array as an argument.",
            whole.span,
        )
    named = _core_axes(arguments, params, span)
    try:
        rank = next((v for k, v in arguments.items() if params[k].kind == "rank"), 1)
        event = (
            _last_axes(axes, rank, span) if rank > 1 else _event(family, named, parts, axes, span)
        )
    except ModelError as error:
        names = [read.builder.line] if family.sequential else []
        raise or_no_column(error, read.builder, names) from None
    for spelling, value in arguments.items():
        if isinstance(value, Node) and params[spelling].core == "n":
            arguments[spelling] = repeated(value, head(value.axes, 1) + event)
        elif params[spelling].kind == "rank":
            arguments[spelling] = tuple(axis.size for axis in event)
    if "corr" in arguments or SD in params.values():
        sd, corr = arguments.pop("sd", None), arguments.pop("corr", None)
        spelling, matrix = as_one_matrix(sd, corr, span)
        arguments[spelling], params[spelling] = matrix, params["corr"]
    cores, loops, nodes = {}, [], []
    for spelling, value in arguments.items():
        cores[spelling] = 0 if isinstance(value, list) else len(params[spelling].core)
        for item in _listed(value):
            if isinstance(item, Node):
                loops.append(head(axes_to_match(item), cores[spelling]))
                nodes.append(item)
            elif isinstance(item, Dist):
                loops.append(head(item.axes, cores[spelling]))
                nodes += [leaf for leaf, _ in item.leaves()]
    # Earlier releases let a walk follow its rows whatever their dates, and their fits must open.
    if order or family.stepwise:
        previous = read_series(read, event[0], order.get("by"), order.get("along"), span)
        arguments["along"] = previous.series
        words += [f"{written}={text_of(tree)}" for written, tree in order.items()]
    dist = Dist(
        family=family,
        arguments={k: v.size if isinstance(v, Axis) else v for k, v in arguments.items()},
        cores=cores,
        axes=read.check_axes(loops, nodes, span),
        event=event,
        span=span,
        text=f"{family.__name__}({', '.join(words)})",
    )
    discrete = with_unknown_arguments(dist).discrete
    own = named.get("k") if discrete and not parts else None
    if family is Shifted:
        _require_bounds_outside(dist)
        return replace(dist, discrete=discrete)
    return replace(dist, discrete=discrete, categories=own or _shared_categories(parts))


def _require_bounds_outside(shifted: Dist) -> None:
    """A value is told to be censored by its equalling a bound, which rounding would spoil."""
    if deciding(shifted, "bound") and not with_unknown_arguments(shifted).discrete:
        cause = "Bounds of censoring are recorded values, so they cannot be shifted."
        raise ModelError(cause, "Write `Censored(Shifted(d, by), ...)`.", shifted.span)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _words(value: Any, tree: ast.expr) -> str:
    if isinstance(value, list):
        return f"[{', '.join(part.text for part in value)}]"
    return value.text if isinstance(value, Dist) else text_of(tree)


def _shared_categories(parts: list[Dist]) -> Axis | None:
    axes = [part.categories for part in parts if part.categories is not None]
    if not axes or len(axes) < len(parts):
        return None
    return functools.reduce(lambda a, b: join(a, b, parts[0].span), axes)


def _argument(
    read: Reads, spelling: str, param: Param, tree: ast.expr, axes: Axes, components: bool
) -> Any:
    if param.kind == "distribution":
        if param.core == "k" and isinstance(tree, ast.List) and tree.elts:
            return [read_distribution(read, item, axes, components) for item in tree.elts]
        return read_distribution(read, tree, axes, components or param.core == "k")
    if param.kind == "map":
        return read_map(read, tree, axes)
    if param.kind == "rank":
        return whole_number(read(tree), f"`{spelling}`")
    if param.kind == "interval":
        raise ModelError(
            "`interval=` describes the data of a `~` line, whichever distribution they came from.",
            "Put it around the whole distribution: `y ~ Censored(..., interval=(low, high))`.",
            span_of(tree),
        )
    # A total or a flag that is worked out from the outcome itself describes the data as given.
    describes = spelling in ("n", "left", "right") and _reads_own_line(read, tree)
    node = read.number(tree, as_given=describes)
    if describes and node.boolean and isinstance(node, Input):
        node = replace(node, value=np.nan_to_num(node.value), missing=None)
    if spelling in ("lower", "upper") and node.boolean and node.ndim:
        side = "left" if spelling == "lower" else "right"
        cause = f"`{spelling}` is a bound on the values, but this is a yes or no for each row."
        raise ModelError(cause, f"Mark censored rows with `Censored(d, {side}=...)`.", node.span)
    if param.kind == "size":
        size = whole_number(node, f"`{spelling}`")
        return (node.counts if isinstance(node, Input) else None) or Axis(size)
    read.builder.arguments.append((read.builder.line, spelling, tree))
    if param.core.startswith("t"):
        return by_lag(read, node, axes) if "p" in param.core else per_level(node, read.groupings)
    vector = len(param.core) == 1 or (components and not param.core)
    if vector and _by_row(read, node, axes, own_event=param.core == "n"):
        node = moved(node, 0, -1)
    if node.ndim < len(param.core) and param.core != "n":
        kind = "a list or a vector"
        remedy = "Write it as `[p, 1 - p]`, or declare its size: `p[3] ~ Dirichlet(1)`."
        if len(param.core) > 1:
            kind, remedy = "a matrix", "Make one with `diag(...)`, `eye(n)` or `[[a, b], [b, c]]`."
        cause = f"`{spelling}` must be {kind}, but this is {describe(node.axes)}."
        raise ModelError(cause, remedy, span_of(tree))
    if param.core in ("k", "c") and _one_for_each_row(read, node, axes):
        raise ModelError(
            f"`{spelling}` needs a vector across the categories, but this is a number in each row.",
            "Give the parameter a last axis for them, as in `p[group, 3] ~ Dirichlet(1)`, or write"
            " a list, `[1 - p, p]`. If the rows are the categories, add `[None, :]`.",
            span_of(tree),
        )
    return (between_levels if param.core == "nn" else per_level)(node, read.groupings)


def _reads_own_line(read: Reads, tree: ast.expr) -> bool:
    """Whether an expression is of data alone, among it the variable that is being built."""
    builder = read.builder
    own = builder.line in builder.definitions.through_derived(names_in(tree))
    return own and builder.is_data(tree) and not builder.definitions.takes_lag(tree)


def _one_for_each_row(read: Reads, node: Node, axes: Axes) -> bool:
    """Whether it is computed row by row. A vector may have the rows' length by chance."""
    if node.ndim != 1 or isinstance(node, Input | Random):
        return False
    # Weights that sum to 1 over a notebook's list, and read no column, are across categories.
    used = {name for each in ancestors([node]) if isinstance(each, Input) for name in each.columns}
    if links.log_weights_of(node) and used.isdisjoint(read.builder.names.columns):
        return False
    return any(same_rows(node.axes[0], axis) for axis in axes)


def _by_row(read: Reads, node: Node, axes: Axes, own_event: bool) -> bool:
    """Whether it is a list such as `[p, 1 - p]` of columns, and not one of vectors of means.

    `own_event` says that the argument's vectors run along the last of the variable's `axes`.
    """
    if not links.is_list_of_columns(node):
        return False
    if not (own_event and axes):
        return True
    last = node.axes[-1]
    loops = [*axes[:-1], *(grouping.column.axes[0] for grouping in read.groupings)]
    if any(same_axis(last, axis) for axis in loops):
        return True
    if same_axis(last, axes[-1]):
        return False
    # Plain positions take any entries in order. Rows go to the loop, and levels to the vectors.
    return any(a.kind == "positions" for a in loops) and (
        last.kind == "rows" or axes[-1].kind != "positions"
    )


def _in_log_space(spelling: str, param: Param, value: Any) -> tuple[str, Any]:
    """`logit_p=x` for `p=invlogit(x)`, and the like: exact where the probability would round."""
    for link, undo in _IN_LOG_SPACE.items():
        undo = links.log_weights_of if param.core else undo
        if (other := f"{link}_{spelling}") in param.others and (undone := undo(value)):
            return other, undone
    return spelling, value


def _core_axes(arguments: dict[str, Any], params: dict[str, Param], span: Span) -> dict[str, Axis]:
    """The axis behind each letter of the arguments' cores."""
    named: dict[str, Axis] = {}
    for spelling, value in arguments.items():
        letters = params[spelling].core
        found: Axes
        if isinstance(value, Axis):
            letters, found = "n", (value,)
        elif isinstance(value, list):
            found = (Axis(len(value)),)
        elif letters[:1] in ("", "t"):
            continue
        else:
            own = axes_to_match(value) if isinstance(value, Node) else value.axes
            found = tail(own, len(letters))
        for letter, axis in zip(letters, found, strict=False):
            if letter == "c":
                letter, axis = "k", Axis(axis.size + 1)
            if letter == "k" and isinstance(value, list) and axis.size != named["k"].size:
                cause = f"There are {named['k'].size} weights for {axis.size} components."
                raise ModelError(cause, "Give one weight for each.", span)
            named[letter] = join(named.get(letter, axis), axis, span)
    return named


def _last_axes(axes: Axes, count: int, span: Span) -> Axes:
    if len(axes) < count:
        cause = f"This is a distribution over {count} axes, but the left is {describe(axes)}."
        raise ModelError(cause, "Declare them on the left, as in `x[row, column] ~`.", span)
    return tail(axes, count)


def _event(
    family: type[Distribution], named: dict[str, Axis], parts: list[Dist], axes: Axes, span: Span
) -> Axes:
    if not family.event_rank:
        return parts[0].event if parts else ()
    found = [*axes[-1:], *([named["n"]] if "n" in named else [])]
    if not found:
        cause = f"Nothing says how many entries this `{family.__name__}` has."
        sized, labelled = (", ".join([axis] * family.event_rank) for axis in ("3", "group"))
        remedy = f"Declare them on the left, as in `x[{sized}] ~` or `x[{labelled}] ~`."
        raise ModelError(cause, remedy, span)
    try:
        return (functools.reduce(lambda a, b: join(a, b, span), found),) * family.event_rank
    except ModelError as error:
        if found[0].size == found[1].size:
            raise
        cause = f"This `{family.__name__}` has {found[1]} entries, but the last axis on the left is"
        remedy = "Declare its own axis last, as in `u[group, 2]`. Columns are observed together"
        remedy += " as `Y = stack([y1, y2], axis=1)`."
        raise ModelError(f"{cause} {found[0]}.", remedy, span) from error
