"""The parts of `jbayes.Fit`: what it shares with `SavedDraws`, its plots, and its input checks."""
