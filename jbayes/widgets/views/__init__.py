"""The views: each turns a fit and the state of its controls into a page."""
