"""The controls of views: pickers, sliders and forms."""
