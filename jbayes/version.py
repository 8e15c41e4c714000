"""The release of jbayes."""

__version__ = "0.2.0"
