"""A checked graph to the density that inference sees."""

from jbayes.compiler.compiled import Compiled, compile_for, compile_model
from jbayes.compiler.rewrites import REWRITES

__all__ = ["REWRITES", "Compiled", "compile_for", "compile_model"]
