"""Converts tables and arrays to plain arrays, category levels and gaps (missing values).

The notebook's functions, which a model also reads, are copied and hashed by `frozen`.
"""

from jbayes.data.column import Column, to_column
from jbayes.data.labels import as_labels, as_text, joined_labels, sorted_labels
from jbayes.data.sources import Data

__all__ = ["Column", "Data", "as_labels", "as_text", "joined_labels", "sorted_labels", "to_column"]
