"""Inference methods. They see only a `Target`, and are imported when first used."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jbayes.inference.method import Method

METHODS = {
    "nuts": "nuts.sampler:nuts",
    "map": "approximate:map_",
    "laplace": "approximate:laplace",
    "advi": "approximate:advi",
    "fullrank": "approximate:fullrank",
    "flow": "approximate:flow",
    "svgd": "approximate:svgd",
}


def named(name: str) -> Method:
    """The method that `--method name` asks for."""
    module, function = METHODS[name].split(":")
    return getattr(import_module(f"{__name__}.{module}"), function)
