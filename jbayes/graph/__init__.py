"""Names, axes and roles; the checks on shapes, supports and indices."""

from jbayes.graph.axes import Axis
from jbayes.graph.checking import build
from jbayes.graph.model import Graph, Variable
from jbayes.graph.nodes import Dist, Input, Node, Op, Random, Take

__all__ = ["Axis", "Dist", "Graph", "Input", "Node", "Op", "Random", "Take", "Variable", "build"]
