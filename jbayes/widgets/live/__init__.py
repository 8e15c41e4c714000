"""The widget that shows views in a browser, and what travels to it."""
