"""A notebook's NumPyro distribution, as a family of the library.

It loads JAX and NumPyro, so it is imported only once a model has such a line.
"""

from jbayes.library.distributions.foreign.broadcasting import cores_of
from jbayes.library.distributions.foreign.calls import Recipe
from jbayes.library.distributions.foreign.description import describe, with_reals
from jbayes.library.distributions.foreign.family import family_of

__all__ = ["Recipe", "cores_of", "describe", "family_of", "with_reals"]
