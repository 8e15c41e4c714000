"""`Spline` and `GP`: a line of standard Normals, and a derived line that is linear in them.

`inputs` reads the arguments that both take, and `curves` has the nodes that both make.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from jbayes.graph.axes import Axis
from jbayes.graph.model import Variable
from jbayes.graph.nodes import Node
from jbayes.graph.ops import constant
from jbayes.graph.smooths import Smooth
from jbayes.language.protocols import Reads
from jbayes.language.smooths.curves import Curve
from jbayes.language.smooths.process import ProcessCurve
from jbayes.language.smooths.spline import SplineCurve
from jbayes.language.syntax import Statement
from jbayes.language.templates import Template, computed
from jbayes.library.distributions import Param

_PERIOD, _BY = (Param(name, keyword_only=True, optional=True) for name in ("period", "by"))
SPLINE_PARAMS = Param("x"), Param("sigma"), Param("k", optional=True), _PERIOD, _BY
GP_PARAMS = (*map(Param, ("x", "length", "sigma")), Param("kernel", optional=True), _PERIOD, _BY)

_LINES = Template("""
    NAME_white[BY, SIZE] ~ Normal(0, 1)
    NAME[AXES] = VALUE
""")


def _lines(
    kind: Callable[..., Curve], line: Statement, given: Mapping[str, ast.expr]
) -> list[Statement]:
    """The lines that stand for a curve of this kind."""
    white = ast.Name(f"{line.name}_white")

    def size(read: Reads) -> Node:
        axis = Axis(kind(read, line, given).size, "levels", f"{line.name}_basis")
        return constant(axis.size, line.span, counts=axis)

    def value(read: Reads) -> Node:
        return kind(read, line, given).value(read.builder.random(white.id))

    parts = {"SIZE": computed(line, size), "VALUE": computed(line, value, white, *given.values())}
    return _LINES.filled(line, parts, {"BY": [given["by"]] if "by" in given else []})


spline, gaussian_process = partial(_lines, SplineCurve), partial(_lines, ProcessCurve)


def with_smooths(
    variables: Mapping[str, Variable], smooths: Mapping[str, Smooth]
) -> dict[str, Variable]:
    """The variables, with each smooth as derived from its standard Normals, which are not shown."""
    found = dict(variables)
    for name, smooth in smooths.items():
        found[name] = replace(found[name], role="derived")
        found[smooth.white.name] = replace(found[smooth.white.name], internal=True)
    return found
