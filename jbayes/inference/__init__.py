"""Methods of inference. They see only a `Target`, and no threads."""
