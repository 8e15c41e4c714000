"""The release of jbayes."""

__version__ = "0.1.0"
