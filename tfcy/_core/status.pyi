# Only C functions: see status.pxd.
