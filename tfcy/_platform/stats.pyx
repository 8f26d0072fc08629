"""The process-wide counters behind `tfcy.stats()`."""

from tfcy._platform.sync cimport atomic_load


def read_counters():
    return {
        "bytes_copied": atomic_load(&counters.bytes_copied),
        "live_tensors": atomic_load(&counters.live_tensors),
        "pinned_arrays": atomic_load(&counters.pinned_arrays),
        "live_handles": atomic_load(&counters.live_handles),
        "staging_bytes": atomic_load(&counters.staging_bytes),
    }


def add_copy(size_t nbytes):
    count_copy(nbytes)
