"""Independence Metropolis (Tierney 1994), which takes the place of NUTS in few dimensions.

A draw costs one evaluation of the density, where NUTS needs about ten gradients, and all the
proposals are known beforehand, so NumPy evaluates them side by side with nothing to compile.
"""
