"""The widget that shows views in a browser, its background thread, and the messages it sends."""
