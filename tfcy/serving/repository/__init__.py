"""The served versions: finding them on disk, loading them, and queueing their requests."""
