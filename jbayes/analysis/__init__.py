"""What follows from a model and its draws: summaries, diagnostics, predictions, criteria."""
