"""Runs in the background: the queue, stopping and waiting."""
