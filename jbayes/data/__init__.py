"""Tables and arrays to plain arrays, levels and gaps."""

from jbayes.data.column import Column, as_labels, sorted_labels, to_column
from jbayes.data.sources import Data

__all__ = ["Column", "Data", "as_labels", "sorted_labels", "to_column"]
