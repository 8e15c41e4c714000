"""The inference methods that `jbayes.methods` lists. They see a model only as a `Target`."""

from __future__ import annotations

from importlib import import_module

from jbayes.inference.method import Implementation
from jbayes.methods import METHODS


def named(name: str) -> Implementation:
    """The method that `--method name` asks for. Its module is imported on first use."""
    module, function = METHODS[name].implementation.split(":")
    return getattr(import_module(f"{__name__}.{module}"), function)
