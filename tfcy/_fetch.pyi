# Only C functions: see _fetch.pxd.
