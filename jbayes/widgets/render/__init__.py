"""Pages as static figures, for saved notebooks."""
