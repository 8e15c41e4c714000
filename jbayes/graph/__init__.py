"""A checked model as a graph of arrays: its nodes and axes, their values, and what reads what."""

from jbayes.graph.axes import Axis
from jbayes.graph.model import Graph, Variable
from jbayes.graph.nodes import Dist, Input, Node, Op, Random, Take

__all__ = ["Axis", "Dist", "Graph", "Input", "Node", "Op", "Random", "Take", "Variable"]
