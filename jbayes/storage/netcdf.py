"""One NetCDF file: groups for ArviZ, and a record from which jbayes rebuilds the fit."""

from __future__ import annotations

import contextlib
import errno
import glob
import io
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5netcdf  # noqa: F401 (xarray would import it later, on a run's thread)
import h5py
import numpy as np
import xarray as xr

from jbayes.errors import ModelError
from jbayes.storage.codec import Encoder, decode
from jbayes.storage.zones import ShownTimes

FORMAT = 1
_RECORD = "jbayes"
# HDF5 ignores what follows its end. A checksum there finds damage before HDF5 reads any of it.
_SEAL = b"jbayes-crc32:"


def write(path: Path, groups: Mapping[str, xr.Dataset], record: Mapping[str, Any]) -> None:
    """Replace a fit or an empty file in one step, or leave it as it was and raise `ModelError`."""
    encoder = Encoder()
    text = json.dumps({key: encoder.encode(value) for key, value in record.items()})
    arrays = {"record": np.frombuffer(text.encode(), np.uint8), **encoder.arrays}
    own = xr.Dataset({name: (f"{name}_size", array) for name, array in arrays.items()})
    root = xr.Dataset(attrs={"jbayes_format": FORMAT})
    # Built in memory, because HDF5 does not survive a full disk.
    buffer = io.BytesIO()
    xr.DataTree.from_dict({"/": root, **groups, _RECORD: own}).to_netcdf(buffer, engine="h5netcdf")
    content = buffer.getvalue()
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        if path.exists() and not (path.is_file() and (not path.stat().st_size or _is_fit(path))):
            raise ModelError(
                f"`{path}` exists, and is not a saved fit.",
                "It has been left as it is. Choose another path, or delete it first.",
            )
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(content)
            file.write(_SEAL + zlib.crc32(content).to_bytes(4))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        cure = "Free some space" if error.errno == errno.ENOSPC else "Check the folder"
        raise ModelError(
            f"`{path}` could not be written: {error.strerror or error}.",
            f"The fit in memory is intact, and so is any earlier file. {cure}, or choose"
            " another path with `fit.save(path)`.",
        ) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _is_fit(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(_SEAL) - 4))
        if file.read().startswith(_SEAL):
            return True
        try:  # Another program has edited it, which drops the seal.
            with h5py.File(file, "r") as content:
                return "jbayes_format" in content.attrs and _RECORD in content
        except OSError:
            return False


def remove_partial_files(path: Path) -> None:
    """Remove what a killed process left of its last attempt to write this file."""
    target = path.resolve()
    for partial in target.parent.glob(f".{glob.escape(target.name)}.????????.partial"):
        with contextlib.suppress(OSError):
            partial.unlink()


def read(path: Path) -> tuple[dict[str, Any], xr.DataTree]:
    """The record that `write` was given, and the file's groups."""
    try:
        content = path.read_bytes()
    except OSError as error:
        cause = f"`{path}` could not be read: {error.strerror}."
        raise ModelError(cause, "Check the path.") from None
    with intact(path):
        body, seal = memoryview(content)[: -len(_SEAL) - 4], content[-len(_SEAL) - 4 :]
        if seal.startswith(_SEAL) and seal != _SEAL + zlib.crc32(body).to_bytes(4):
            raise ValueError("its checksum is wrong")
        tree = _open(content)
        _check_format(path, tree.attrs.get("jbayes_format"))
        arrays = {str(name): array.values for name, array in tree[_RECORD].data_vars.items()}
        encoded = json.loads(arrays["record"].tobytes())
        shown = ShownTimes(lambda: _texts(tree))
        return {key: decode(value, arrays, shown) for key, value in encoded.items()}, tree


def _open(content: bytes) -> xr.DataTree:
    try:
        return xr.open_datatree(io.BytesIO(content), engine="h5netcdf")
    except ValueError:
        # Release 0.1 wrote dates that xarray cannot read back. The record has them too.
        return xr.open_datatree(io.BytesIO(content), engine="h5netcdf", decode_times=False)


def _texts(tree: xr.DataTree) -> Iterator[np.ndarray]:
    for group in tree.children.values():
        yield from (each.values for each in group.variables.values() if each.dtype.kind in "OUT")


def _check_format(path: Path, number: Any) -> None:
    if number is None:
        raise ModelError(
            f"`{path}` is a NetCDF file, but jbayes did not write it.",
            "Open it with `arviz.from_netcdf`, or choose another path.",
        )
    if number > FORMAT:
        raise ModelError(
            f"`{path}` has format {number}, and this release of jbayes reads up to {FORMAT}.",
            "Upgrade jbayes. Meanwhile `arviz.from_netcdf` opens the draws.",
        )


@contextlib.contextmanager
def intact(path: Path) -> Iterator[None]:
    """Reports any failure to make sense of the file as damage."""
    try:
        yield
    except (ModelError, MemoryError):
        raise
    except Exception as error:
        raise ModelError(
            f"`{path}` is damaged, or is not a saved fit: {error}",
            "It has been left as it is. Restore it from a copy, or move it away and fit again.",
        ) from None
