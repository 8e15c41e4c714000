"""Draws that are made in blocks of a fixed length, and a cache from which any block reads them."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jbayes.posterior.block import BaseBlock

_LARGE_SHARE = 0.25
"""Of a cache. An ordinary block is smaller."""

Entries = dict[Any, np.ndarray]
"""For some variables, the (draw, n) values of n of their entries."""


@dataclass(frozen=True, eq=False)
class Source:
    """Makes entries in blocks of `length` draws.

    The length depends on the model alone, so random draws do not depend on who asks for them.
    """

    length: int
    make: Callable[[Any], Entries]


class SourceCache:
    """What sources make for any block, with up to `most` bytes of the latest kept.

    Threads that need the same block wait for the one that makes it.
    """

    def __init__(self, most: int) -> None:
        self._cache: OrderedDict[tuple[Source, int, int], tuple[Any, Entries]] = OrderedDict()
        self._bytes, self._most, self._lock = 0, most, threading.Lock()

    def __call__(
        self, source: Source, key: Any, block: BaseBlock, columns: Any = ...
    ) -> np.ndarray:
        draws = block.draws
        first = draws.start - draws.start % source.length
        starts = range(first, draws.stop, source.length)
        parts = [self._made(source, block, start)[key][:, columns] for start in starts]
        whole = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return whole[draws.start - first : draws.stop - first]

    def _made(self, source: Source, block: BaseBlock, start: int) -> Entries:
        key = (source, block.chain, start)
        with self._lock:
            lock, entries = self._cache.setdefault(key, (threading.Lock(), {}))
        with lock:
            if not entries:
                with np.errstate(all="ignore"):
                    made = source.make(block.of_same_chain(start, source.length))
                with self._lock:
                    entries |= made
                    if self._cache.get(key, (None,))[0] is lock:
                        self._keep(key)
        return entries

    def _keep(self, key: tuple[Source, int, int]) -> None:
        """The last two are kept whatever their size, since threads straddle two blocks.

        So are the last two of a source whose blocks are large, as those of a long forecast are.
        The many small blocks that read one would otherwise push it out, and have it made again.
        """
        self._cache.move_to_end(key)
        self._bytes += _size(self._cache[key][1])
        for old in list(self._cache)[:-2]:
            if self._bytes <= self._most:
                break
            size = _size(self._cache[old][1])
            if size and not (size > self._most * _LARGE_SHARE and old in self._latest(old[0])):
                self._bytes -= _size(self._cache.pop(old)[1])

    def _latest(self, source: Source) -> list[tuple[Source, int, int]]:
        return [key for key in self._cache if key[0] is source][-2:]


def _size(entries: Entries) -> int:
    return sum(each.nbytes for each in entries.values())
