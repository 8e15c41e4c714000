"""Finds the unknowns that are jointly Normal given the others, and works with them in closed form."""
