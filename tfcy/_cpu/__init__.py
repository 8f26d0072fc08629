"""Runs compiled programs: their weights, the runner, the thread pool and the kernels."""
