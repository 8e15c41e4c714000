"""Finds the unknowns that are jointly Normal given the others, and solves for them."""
