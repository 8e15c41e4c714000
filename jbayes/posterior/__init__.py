"""Draws of any quantity of a model, computed on demand from the sampler's positions."""
