"""Judging and exporting a fit: summaries, diagnoses, criteria, evidence and ArviZ's groups."""
