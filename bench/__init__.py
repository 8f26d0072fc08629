"""Benchmarks. `python -m bench` runs them, with every rival interleaved in one process."""
