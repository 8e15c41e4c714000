"""The cache of blocks of draws."""

from types import SimpleNamespace

import numpy as np

from jbayes.posterior.source_cache import Source, SourceCache


def block(start, length):
    return SimpleNamespace(chain=0, draws=slice(start, start + length), of_same_chain=block)


def test_a_block_larger_than_the_cache_is_made_once_for_all_that_read_it():
    cache, made = SourceCache(most=1000), []

    def path(own):
        made.append(own.draws.start)
        return {"z": np.arange(own.draws.start, own.draws.stop)[:, None] * np.ones(10)}

    long = Source(50, path)
    short = Source(1, lambda own: {"y": 2 * cache(long, "z", own)})
    drawn = [cache(short, "y", block(start, 1))[0, 0] for start in range(200)]
    assert drawn == list(range(0, 400, 2))
    assert made == [0, 50, 100, 150]
    assert len(cache._cache) <= 4
