"""Nodes as numbers: labels that are numbers, and sizes."""

from __future__ import annotations

import math
import sys
from dataclasses import replace

import numpy as np
import pandas as pd

from jbayes.data.hints import why_not_numbers
from jbayes.data.labels import has_long_integers
from jbayes.errors import ModelError
from jbayes.graph.axes import describe
from jbayes.graph.nodes import Input, Node, name_of
from jbayes.graph.ops import constant, take


def recoded(node: Node, table: np.ndarray) -> Node:
    """The entries of `table` at the node's values."""
    if np.array_equal(table, np.arange(len(table))) and isinstance(node, Input):
        return replace(node, levels=None, ordered=False)
    return take(constant(table, node.span), [node], 0, node.span)


def numeric(node: Node) -> Node:
    """The node as numbers. Labels will do only if they are numbers."""
    if node.levels is None:
        return node
    long = has_long_integers(node.levels)
    if long or pd.api.types.is_numeric_dtype(node.levels):
        table = np.array([rounded(x) for x in node.levels] if long else node.levels, dtype=float)
        if not long or len(np.unique(table)) == len(table):
            return recoded(node, table)
    raise ModelError(*why_not_numbers(name_of(node), node.levels), node.span)


def rounded(number: float) -> float:
    """The nearest float, which for an enormous integer is infinite."""
    if abs(number) <= sys.float_info.max:
        return float(number)
    return math.inf if number > 0 else -math.inf


def whole_number(node: Node, what: str, least: float = 1) -> int:
    """The value of a size or an axis number, which must be known before sampling."""
    value = node.value.item() if isinstance(node, Input) and node.ndim == 0 else math.nan
    if node.levels is not None or not (value >= least and value.is_integer()):
        found = describe(node.axes) if node.ndim else "not"
        found = f"{value:g}" if value == value and node.levels is None else found
        bound = f" of at least {least}" if least > -math.inf else ""
        raise ModelError(
            f"{what} must be one whole number{bound}, known before sampling; this is {found}.",
            "Write a number, a notebook value or `len(column)`.",
            node.span,
        )
    return int(value)
