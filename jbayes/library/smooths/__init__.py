"""The mathematics of `Spline` and `GP`, on plain arrays.

Each is a `basis`: a table that is a fixed matrix times Gaussian coefficients. For an exact process
the table has its values. Otherwise it has the coefficients of `bsplines`, of which each row reads a
few (`banded`), and `penalised`, `polynomials` or `fourier` makes the matrix. `kernels` has the
covariances, `processes` chooses how to hold a process, and `kriging` draws it at other inputs.
"""
