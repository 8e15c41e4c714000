"""Sparse linear algebra with a fixed pattern, in NumPy and under a JAX trace.

Arrays here have their own axes first. In NumPy one more axis may follow, for a batch of draws.
"""
