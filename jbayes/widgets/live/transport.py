"""What travels to the browser: pages with their arrays as binary, and the code that draws them."""

from __future__ import annotations

import dataclasses
import gzip
import json
import math
import zlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

_PACKAGE = Path(__file__).parents[2]
JS = next(folder for folder in (_PACKAGE / "js", _PACKAGE.parent / "js") if folder.is_dir())


def encode(value: Any, buffers: list[bytes]) -> Any:
    """`value` as JSON. Numeric arrays of one or two axes are appended to `buffers`, as float64."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, np.ndarray | np.generic):
        if value.ndim and value.dtype.kind in "biuf":
            buffers.append(value.astype("<f8").tobytes())
            return {"$buffer": len(buffers) - 1, "shape": value.shape}
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: encode(item, buffers) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item, buffers) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@cache
def script_bundle() -> tuple[str, bytes]:
    """A name for, and the gzipped JSON of, the installed BokehJS and everything in js/."""
    paths = [JS / "style.css", *JS.glob("*.js"), *JS.glob("views/*.js")]
    sources = {path.relative_to(JS).as_posix(): path.read_text("utf-8") for path in paths}
    sources["bokeh"] = (files("bokeh") / "server/static/js/bokeh.min.js").read_text("utf-8")
    text = json.dumps(sources, sort_keys=True).encode()
    return f"{zlib.crc32(text):x}", gzip.compress(text, compresslevel=1)
