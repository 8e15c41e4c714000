"""The front end: a model's text and its data to a checked graph.

`checking.build` is the way in. `syntax` parses the text, and `shorthands` expands it. `builder`
then makes the node of each name, `lines` that of a line, `reader` that of an expression, `dists`
that of a distribution, and `calls` that of a built-in function. `names` looks in the data and the
notebook, and `missing` gives each gap one value. The other modules each hold one rule of these.
"""

from jbayes.language.checking import build

__all__ = ["build"]
