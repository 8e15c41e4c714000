"""Methods that optimise: the mode, Laplace's approximation and variational inference.

Each is a search, which is a generator of optimiser steps, that `running.reports` runs as a method.
"""
