"""Nodes as code. The value of a node's code has the node's whole shape."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jbayes.compiler.elimination import varying
from jbayes.compiler.printer import distributions, loops, smooths
from jbayes.compiler.printer.operations import elementwise, operation
from jbayes.compiler.printer.source import ATOM, PRODUCT, Code, Kind, Source, literal, quoted
from jbayes.graph import Graph
from jbayes.graph.nodes import (
    Input,
    Loop,
    Node,
    Op,
    Random,
    Take,
    causes,
    in_order,
    is_op,
    name_of,
    randoms_in,
)
from jbayes.graph.series import Earlier
from jbayes.library import primitives as prim
from jbayes.library.primitives import NotebookCall

_LONGEST_REPEATED, _LONGEST = 40, 2000
"""Characters of an expression that is written out twice, and of any."""
_LONGEST_WISH = 24
"""Characters of an expression after which its argument is named."""
_MOST_LISTED = 12
"""Entries of an array that is written out."""


class Expressions:
    """Prints nodes, and remembers those that have names by now."""

    def __init__(self, graph: Graph) -> None:
        self.source = Source(graph.variables)
        self.randoms: dict[str, Code] = {}
        self.unsettled: set[str] = set()
        """The random variables whose values are yet to be completed."""
        self.recorded: set[str] = set()
        """The derived quantities that have their sites."""
        self.codes: dict[Node, Code] = {}
        self._variables, self._names = graph.variables, dict[Node, str]()
        for name, variable in graph.variables.items():
            if not isinstance(variable.node, Random):
                self._names.setdefault(variable.node, name)
        inputs = (node for node in graph.nodes if isinstance(node, Input) and node.ndim)
        self._by_row = {self.name_of(node) for node in inputs if node.axes[0].kind == "rows"}
        self._uses = Counter(cause for node in graph.nodes for cause in causes(node))

    def __call__(self, node: Node) -> Code:
        if isinstance(node, Random):
            return self.randoms[node.name]
        if isinstance(node, Input):
            return self._input(node)
        for each in in_order([node], self._needs):
            if each not in self.codes and not isinstance(each, Input | Random):
                self.codes[each] = self._named(each, self._printed(each))
        return self.codes[node]

    def _needs(self, node: Node) -> Iterable[Node]:
        reads_loop = any(isinstance(parent, Loop) for parent in node.parents)
        return () if node in self.codes or reads_loop or isinstance(node, Loop) else node.parents

    def set(self, random: Random, code: Code) -> None:
        """Gives a random variable a new value, and forgets what was computed from the old one."""
        if random.name in self.randoms:
            self._forget([r for r in randoms_in(self.codes) if r.name == random.name])
        self.randoms[random.name] = code

    def _forget(self, sources: Collection[Node]) -> None:
        stale = varying(self.codes, sources)
        self.codes = {node: code for node, code in self.codes.items() if node not in stale}

    @contextlib.contextmanager
    def function(
        self, name: str, parameters: Sequence[str], roots: Sequence[Node], moving: Collection[Node]
    ) -> Iterator[None]:
        """An inner function that computes the roots. What does not move is computed before it."""
        inside = varying(roots, moving)
        for node in in_order(roots, lambda node: node.parents if node in inside else ()):
            if node not in inside and node.parents:
                self(node)
        self._forget(moving)
        before = dict(self.codes), dict(self.randoms)
        with self.source.function(name, parameters):
            yield
        self.codes, self.randoms = before

    def name_of(self, node: Node) -> str:
        """A wish for the name of a node's value."""
        written, columns = name_of(node), sorted(getattr(node, "columns", ()))
        unread = isinstance(node, Input) and not columns
        if unread or written == "this" or len(written) > _LONGEST_WISH or "None" in written:
            written = "_".join([*columns[:2], "mask" if node.boolean else "values"])
        own = self._names.get(node) or getattr(node, "name", None)
        return own or written

    def _named(self, node: Node, code: Code) -> Code:
        if name := self._names.get(node):
            settled = self.unsettled.isdisjoint(r.name for r in randoms_in([node]))
            if settled and self.source.depth == 1 and name not in self.recorded:
                code = self.record(name, code)
            return self.source.assign(self.source.variables[name], code)
        if len(code.text) > (_LONGEST_REPEATED if self._uses[node] > 1 else _LONGEST):
            return self.source.assign(self.source.name("part"), code)
        return code

    def record(self, name: str, code: Code) -> Code:
        """The value as a deterministic site."""
        self.recorded.add(name)
        code = code.number
        return Code(f"numpyro.deterministic({quoted(name)}, {code})", ATOM, code.kind)

    def _input(self, node: Input, kind: Kind | None = None, wish: str = "") -> Code:
        value, name = node.filled, self._names.get(node)
        if not (name or node.name or kind) and _is_simple(node):
            assert isinstance(node.recipe, Op)
            return self._printed(node.recipe)
        if not (name or node.name or node.columns or node.recipe or wish):
            if not node.ndim:
                return literal(value.item())
            if node.size <= _MOST_LISTED and all(axis.kind != "rows" for axis in node.axes):
                return Code(f"np.array({_listed(value, kind)})", ATOM, kind or "float")
        kind = kind or ("bool" if node.boolean else "float" if node.levels is None else "int")
        own = self.source.variables[name] if name else ""
        wish = wish or self.name_of(node)
        if wish in self._by_row and node.ndim == 1 and (axis := node.axes[0]).kind == "levels":
            wish = f"{wish}_of_{axis.name}"  # A column, read once for each level of a group.
        return self.source.array(wish, value, kind, own)

    def index(self, node: Node) -> Code:
        """The node's values as integers."""
        if not isinstance(node, Input):
            return self(node).as_kind("int")
        wish = f"back_{node.k}" if isinstance(node, Earlier) else ""
        if not (wish or node.columns or node in self._names) and node.size > _MOST_LISTED:
            wish = "positions"
        return self._input(node, "int", wish).as_kind("int")

    def _printed(self, node: Node) -> Code:
        if isinstance(node, Take):
            return loops.unpacked(self, node) or self._take(node)
        assert isinstance(node, Op)
        if isinstance(node, Loop):
            return loops.packed(self, node)
        if is_op(node, prim.DENSITY, prim.FOREIGN_DENSITY):
            return distributions.scored(self, node)
        if is_op(node, prim.REPEAT):
            inner = self(node.args[0])
            same = node.shape == node.args[0].shape
            text = f"jnp.broadcast_to({inner}, {self.source.shape(node.axes)})"
            return inner if same else Code(text, ATOM, inner.kind)
        if is_op(node, prim.EXP) and is_op(node.args[0], prim.LOG_SOFTMAX):
            return Code(f"jax.nn.softmax({self(node.args[0].args[0]).as_kind('float')})")
        if is_op(node, prim.DOT) and (product := self._matrix_product(*node.args)):
            return product
        if is_op(node, prim.ODE):
            return self._ode(node)
        if code := smooths.printed(self, node):
            return code
        return self.applied(node, [*map(self, node.args)], [arg.ndim for arg in node.args])

    def _matrix_product(self, rows: Node, columns: Node) -> Code | None:
        """`a @ b`, which the graph holds as a sum along the last axes of both."""
        if rows.ndim < 3 or rows.shape[-2] > 1 or columns.ndim != 2:
            return None
        plain = is_op(rows, prim.EXPAND) and rows.cores == (1,)
        left = (
            self(rows.parents[0]).within(PRODUCT)
            if plain
            else f"{self(rows).within(ATOM)}[..., 0, :]"
        )
        turned = is_op(columns, prim.TRANSPOSE)
        right = self(columns.parents[0] if turned else columns).as_kind("float").within(ATOM)
        return Code(f"{left} @ {right}{'' if turned else '.T'}", PRODUCT)

    def applied(self, node: Op, args: Sequence[Code], ranks: Sequence[int]) -> Code:
        """The node's operation on these arguments."""
        if isinstance(call := node.primitive.settings, NotebookCall):
            given = [arg.as_kind("float").text for arg in args]
            return Code(f"jnp.asarray({self._call(call, given)}, float)")
        return operation(node, args, ranks)

    def _call(self, call: NotebookCall, unknown: Sequence[str], first: Sequence[str] = ()) -> str:
        given = iter(unknown)
        items = [next(given) if v is ... else self.setting(v, call.name) for v in call.values]
        keys = [""] * (len(items) - len(call.keywords)) + [f"{key}=" for key in call.keywords]
        items = [*first, *(key + item for key, item in zip(keys, items, strict=True))]
        return f"{self.source.thing(call.name, call.function)}({', '.join(items)})"

    def setting(self, value: Any, owner: str) -> str:
        """A Python value that reaches a notebook function as it is."""
        if type(value) is float and not np.isfinite(value):
            return literal(value).text
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)
        return self.source.thing(getattr(value, "__name__", f"{owner}_data"), value).text

    def _ode(self, node: Op) -> Code:
        own = [self.source.name(name) for name in ("t", "state")]
        given = [self.source.name(self.name_of(arg) + "_") for arg in node.args[4:]]
        rates = self._call(node.primitive.settings, given, own)
        name = self.source.name("rates_of_change")
        with self.source.function(name, [*own, *given]):
            self.source.add(f"return {rates}")
        values = ", ".join(str(self(arg)) for arg in node.args[1:])
        return Code(f"solve_ode({name}, {list(node.cores[1:])}, {values})")

    def _take(self, node: Take) -> Code:
        source = self(node.source)
        text, picks = source.within(ATOM), [self.index(index).text for index in node.indices]
        if not all(isinstance(index, Input) for index in node.indices):
            text = f"jnp.asarray({source})"
        return Code(f"{text}[{', '.join([':'] * node.first + picks)}]", ATOM, source.kind)


def _listed(value: np.ndarray, kind: Kind | None) -> str:
    if value.ndim:
        return f"[{', '.join(_listed(row, kind) for row in value)}]"
    return literal(value.item()).as_kind(kind or "float").text


def _is_simple(node: Input, depth: int = 3) -> bool:
    """Whether it is a short elementwise formula of complete, numeric columns."""
    if node.levels is not None or not np.isfinite(node.value).all():
        return False
    if not isinstance(recipe := node.recipe, Op):
        return depth < 3 and bool(node.name or not (node.ndim or node.columns))
    if not depth or any(recipe.cores) or not node.ndim:
        return False
    known = elementwise(
        recipe.primitive.name, [Code("x")] * 3 if len(recipe.args) > 2 else [Code("x")] * 2
    )
    return bool(known) and all(
        isinstance(a, Input) and _is_simple(a, depth - 1) for a in recipe.args
    )
