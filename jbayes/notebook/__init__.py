"""The magics, their flags and Tab completion."""
