"""What an outcome's distribution says of it without a draw: its mean, its chances and its tails."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph import Axis, Dist, Graph, Input, Node, Op, Random, Take, ops
from jbayes.graph.axes import Axes
from jbayes.graph.nodes import ancestors, causes, is_op
from jbayes.graph.rebuilding import rebuilt
from jbayes.library import primitives as prim
from jbayes.library.distributions import DISTRIBUTIONS, Choice, Distribution, FixedMeasure
from jbayes.library.distributions.labels import Categorical, Labelled, softmax
from jbayes.library.distributions.real import LocationScale
from jbayes.library.xp import Array
from jbayes.prediction.lines import uncensored

_CENSORED = DISTRIBUTIONS["Censored"]
CHANCES = prim.DENSITY.bound(softmax)
"""From logits to the chance of each label."""


def unwrapped(dist: Dist, limits: bool = True) -> Dist:
    """The distribution without its censoring. `limits` keeps a `lower` and an `upper`."""
    limited = limits and not dist.arguments.keys().isdisjoint({"lower", "upper"})
    if dist.family is FixedMeasure or (dist.family is _CENSORED and not limited):
        return unwrapped(dist.arguments["d"], limits)
    return uncensored(dist)


def centre_of_symmetry(dist: Dist) -> Node | None:
    """The location of a Normal, a Student's t or a Cauchy, which may have no mean."""
    traits = dist.traits
    if traits.heavy_tailed and issubclass(traits, LocationScale):
        return dist.arguments[traits.params[-2].name]
    return dist.arguments.get("mu") if traits.gaussian or traits.heavy_tailed else None


def has_categories(random: Random) -> bool:
    return unwrapped(random.dist).categories is not None


def joins_rows(random: Random) -> bool:
    """Whether its rows are one joint draw, as those of a Gaussian process are."""
    return any(axis.kind == "rows" for axis in random.axes[len(random.events) :])


def label_axis(node: Node, name: str, size: int) -> Axis:
    """The axis along which a quantity of labels has the chance of each."""
    return Axis(size, "levels", f"{name}_label", node.levels)


def expectation(random: Random, by_label: bool = True) -> Node:
    """A line's mean. That of categories, and `by_label` of a yes or no, is the chance of each."""
    categories = unwrapped(random.dist).categories
    if categories is None and (random.levels is None or not by_label):
        return _of_distribution(random, lambda d: d.mean(), shortcut=centre_of_symmetry)
    axis = label_axis(random, random.name, categories.size if categories else 2)

    def chances(d: Distribution) -> np.ndarray:
        own = d.chances() if isinstance(d, Labelled) else _each(d, d.logpdf, range(axis.size))
        return np.moveaxis(own, 0, -1)

    def from_logits(dist: Dist) -> Node | None:
        """Without the passes that normalise and check them, which take a quarter of the time."""
        if dist.family is not Categorical or (logits := dist.arguments.get("logit_p")) is None:
            return None
        args = logits.args if is_op(logits, prim.LOG_SOFTMAX) else (logits,)
        axes = (*args[0].axes[:-1], axis)
        return Op(primitive=CHANCES, args=args, cores=(1,), core=1, axes=axes, span=random.span)

    return _of_distribution(random, chances, (axis,), shortcut=from_logits)


def exceedance(random: Random, times: np.ndarray, axis: Axis) -> Node:
    """The chance that the line's value, uncensored, exceeds each of the times."""
    return _of_distribution(
        random, lambda d: np.moveaxis(_each(d, d.logsf, times), 0, -1), (axis,), limits=False
    )


def _each(d: Distribution, log_chance: Callable[..., Array], points: Iterable[float]) -> np.ndarray:
    """The chances at some points, along a first axis."""
    ones = np.ones((1,) * len(d.loop_shape))
    return np.exp([log_chance(point * ones) for point in points])


def _of_distribution(
    random: Random,
    run: Callable[[Distribution], np.ndarray],
    out: Axes = (),
    limits: bool = True,
    shortcut: Callable[[Dist], Node | None] = lambda dist: None,
) -> Node:
    """A function of each event's distribution. It is NaN at the given start of a series."""
    axes, span, core = random.axes + out, random.span, len(random.dist.event + out)

    def either(condition: Node, yes: Node, no: Node) -> Node:
        for _ in range(core):
            condition = ops.expanded(condition, condition.ndim)
        return Op(
            primitive=prim.WHERE, args=(condition, yes, no), cores=(0,) * 3, axes=axes, span=span
        )

    def of(dist: Dist) -> Node:
        dist = unwrapped(dist, limits)
        if dist.family is Choice and isinstance(condition := dist.arguments["condition"], Input):
            # A branch may have gaps in the rows that do not take it.
            return either(condition, of(dist.arguments["yes"]), of(dist.arguments["no"]))
        if (node := shortcut(dist)) is not None and not node.boolean:
            return ops.repeated(node, axes)
        args, cores = zip(*dist.leaves(), strict=True)
        primitive = prim.FOREIGN_DENSITY if dist.opaque else prim.DENSITY
        primitive = primitive.bound(lambda *values: run(dist.instance(values)))
        own = len(axes) if dist.opaque else core
        return Op(primitive=primitive, args=args, cores=cores, core=own, axes=axes, span=span)

    node = of(random.dist)
    if random.unscored is None:
        return node
    zero = ops.constant(0, span)  # A NaN that is data would be taken for a gap.
    nan = Op(primitive=prim.DIVIDE, args=(zero, zero), cores=(0, 0), axes=(), span=span)
    given = random.unscored.any(axis=tuple(range(len(random.events), random.ndim)))
    return either(ops.constant(given, span, random.events), nan, node)


def read_by_lines(graph: Graph) -> set[Node]:
    """The nodes on which some `~` line rests. In these, an outcome is its own past."""
    return set(ancestors(cause for random in graph.randoms for cause in causes(random)))


def with_expectations(graph: Graph, node: Node, outcomes: Collection[Node], text: str) -> Node:
    """A quantity's mean over the noise of the outcomes, in which it must be linear."""
    if isinstance(node, Random):
        return expectation(node) if node in outcomes else node
    read = [each for each in ancestors([node]) if isinstance(each, Random) and each in outcomes]
    if not read:
        return node

    def checked(old: Node, new: Node) -> Node:
        changed = [a is not b for a, b in zip(old.parents, new.parents, strict=True)]
        if any(changed) and (any(map(has_categories, read)) or not _is_linear(old, changed)):
            name = read[0].name
            raise ModelError(
                f"`{text}` is not linear in `{name}`, so its mean does not follow from the mean of"
                f" `{name}`.",
                f"Ask for `{name}`, or average the draws of a plain `predict`. For the mean of a"
                " column whose log is Normal, give the column itself a `LogNormal`.",
                old.span,
            )
        return new

    means: dict[Node, Node] = {random: expectation(random, by_label=False) for random in read}
    return rebuilt([node], means, checked, read_by_lines(graph).__contains__)[0]


def _is_linear(node: Node, changed: list[bool]) -> bool:
    """Whether it is linear, or a linear function plus a constant, in the `changed` parents."""
    if isinstance(node, Take) or node.primitive == prim.DIVIDE:  # type: ignore[attr-defined]
        return not any(changed[1:])
    assert isinstance(node, Op)
    if node.primitive == prim.WHERE:
        return not changed[0]
    return node.primitive.linear or (node.primitive.bilinear and not all(changed))
