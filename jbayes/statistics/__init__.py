"""Statistics of arrays of draws, which know nothing of models."""
