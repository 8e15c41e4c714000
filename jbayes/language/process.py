"""`DP(...)`, written out as the lines that it stands for."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Any

from jbayes.errors import ModelError
from jbayes.language.dists import bind
from jbayes.language.syntax import Statement, dotted, parse, span_of, text_of
from jbayes.library.distributions import DISTRIBUTIONS, Param

PARAMS = (Param("alpha"), Param("base", kind="distribution"), Param("K", optional=True))


def is_process(statement: Statement) -> bool:
    """Whether the line is `name ~ DP(...)`."""
    tree = statement.value
    return statement.kind == "~" and isinstance(tree, ast.Call) and dotted(tree.func) == "DP"


def written_out(statement: Statement) -> list[Statement]:
    """The stick-breaking lines that a `DP` line stands for. Errors in them point at that line."""
    assert isinstance(statement.value, ast.Call)
    given = {name: tree for name, (_, tree) in bind(statement.value, "DP", PARAMS).items()}
    base = given["base"]
    family = DISTRIBUTIONS.get(str(dotted(base.func))) if isinstance(base, ast.Call) else None
    split = len(statement.axes) - (family.event_rank if family else 0)
    if split < 1:
        remedy = f"Declare them: `{statement.name}[group] ~ DP(...)`."
        raise ModelError("A Dirichlet process needs entries to share it.", remedy, statement.span)
    name, size = statement.name, "K" if "K" in given else "100"
    lines = parse(f"""
        `{name}_sticks`[{size} - 1] ~ Beta(1, alpha)
        `{name}_weights` = stick_breaking(`{name}_sticks`)
        `{name}_atoms`[{size}] ~ base
        `{name}_cluster` ~ Categorical(`{name}_weights`)
        `{name}` = `{name}_atoms`[`{name}_cluster`]
    """)

    class Fill(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            if isinstance(node, ast.Name) and node.id in given and text_of(node) == node.id:
                return given[node.id]
            vars(node).update(span=span_of(statement.value), made=True)
            return self.generic_visit(node)

    more = [(), (), statement.axes[split:], statement.axes[:split], statement.axes]
    return [
        replace(
            line,
            axes=(*map(Fill().visit, line.axes), *axes),
            value=Fill().visit(line.value),
            span=statement.span,
        )
        for line, axes in zip(lines, more, strict=True)
    ]
