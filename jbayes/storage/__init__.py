"""Fits on disk: `fit.save`, `jbayes.load` and `--cache`."""
