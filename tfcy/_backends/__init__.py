"""What a plan asks of a back end. `_cpu` and `_tensorflow` both provide it."""
