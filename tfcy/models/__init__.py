"""Loading models, and calling them by their signatures."""
