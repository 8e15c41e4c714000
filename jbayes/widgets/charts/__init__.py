"""Functions from numbers to a `Chart`: histograms, and the charts of the three slider views."""
