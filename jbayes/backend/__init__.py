"""Compiling and calling JAX programs: their settings, threads and cached executables."""
