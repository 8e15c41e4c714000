"""Runs in the background: the queue, stopping and waiting, and the shell that they run in."""
