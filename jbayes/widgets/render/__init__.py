"""A page without a browser: as a Matplotlib figure, as numbers, and as a notebook's saved result.

Matplotlib takes long to import, so `export` and `static` import `figure` only when they draw.
"""
