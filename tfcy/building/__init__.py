"""Building computations from ops. It loads on first use, so running a model never pays for it."""
