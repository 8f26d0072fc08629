"""Many requests in one run, and runs on other threads. It may use `_run` and all below that."""
