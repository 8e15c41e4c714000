"""The numbers behind the predictive checks, the explorer and the prior sliders."""
