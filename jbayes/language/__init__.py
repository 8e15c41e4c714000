"""The front end: a model's text and its data to a checked graph."""

from jbayes.language.checking import build

__all__ = ["build"]
