"""The computations behind the checks, the explorer and the prior sliders. They draw nothing."""
