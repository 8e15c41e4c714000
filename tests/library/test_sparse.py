"""The sparse Cholesky solver against dense linear algebra, on random patterns."""

import jax
import numpy as np
import pytest
from scipy import sparse

from jbayes.backend.threads import own_settings
from jbayes.library.sparse import ordering
from jbayes.library.sparse.cholesky import Entries, SparseCholesky
from jbayes.library.sparse.product import times


def indicators(codes, size):
    return np.eye(size)[codes]


def nested(rng):
    inner = rng.integers(0, 300, 900)
    slopes = indicators(inner, 300) * rng.normal(size=(900, 1))
    return [indicators(inner, 300), slopes, indicators(inner // 3, 100), np.ones((900, 1))]


def crossed(rng):
    return [indicators(rng.integers(0, size, 400), size) for size in (90, 45)]


def panel(rng):
    """Walks of unequal length, with a season, and a regressor that touches them all."""
    steps = np.eye(120) - np.diag(rng.random(119) > 0.1, 1)
    return [steps, np.eye(120) + np.eye(120, k=2), rng.normal(size=(120, 2))]


@pytest.mark.parametrize("design", [nested, crossed, panel])
def test_solution_determinant_gradient_and_draws(design):
    rng = np.random.default_rng(0)
    columns = design(rng)
    x, ends = np.hstack(columns), np.cumsum([each.shape[1] for each in columns])
    size, vector = ends[-1], np.array([0.7, 1.9, 1.0])
    right = rng.normal(size=(size, 1))
    parts = np.zeros((3, size, size + 1))
    parts[0, :, :-1], parts[1, :, :-1], parts[2, :, -1:] = x.T @ x, np.eye(size), right
    source, row, column = np.nonzero(parts)
    sets = np.split(np.arange(size), ends[:-1])
    stages = ordering.cheapest_stages(sparse.csr_array(abs(parts).sum(0)[:, :-1]), sets, np.inf)
    solver = SparseCholesky(stages, size, Entries(row, column, source, parts[parts != 0], 3))
    matrix = np.tensordot(vector, parts, 1)[:, :-1]
    inverse = np.linalg.inv(matrix)
    expected = (
        np.linalg.slogdet(matrix)[1],
        (inverse @ right)[:, 0],
        (right.T @ inverse @ right).item(),
    )

    def solved(vector):
        tables = solver.eliminated(vector)
        found = solver.log_det(tables), solver.solution(tables), solver.squares(tables)
        return found, tables

    def traced(vector):
        found, tables = solved(vector)
        return found, solver.log_det_gradient(tables)

    with own_settings():
        found, gradient = jax.jit(traced)(vector)
    on_host, tables = solved(np.tile(vector[:, None], len(solver.rows)))
    for one, other, truth in zip(found, on_host, expected, strict=True):
        assert np.allclose(one, truth) and np.allclose(other[..., 0], truth)
    assert np.allclose(gradient, np.sum(parts[:, :, :-1] * inverse, axis=(1, 2)))
    root = solver.solution(tables, np.eye(len(solver.rows))) - on_host[1]
    assert np.allclose(root @ root.T, inverse)


@pytest.mark.parametrize(
    ("shape", "share", "run"), [((9, 5), 1, 1), ((400, 300), 0.01, 1), ((600, 7), 0.1, 200)]
)
def test_a_traced_product_is_scipys(shape, share, run):
    rng = np.random.default_rng(1)
    dense = rng.normal(size=shape) * (rng.random(shape) < share)
    dense[3], x = 1.0, rng.normal(size=shape[1])
    with own_settings():
        found = jax.jit(lambda x: times(sparse.csr_array(dense), x, run))(x)
    assert np.allclose(found, dense @ x)
