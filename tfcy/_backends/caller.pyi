# Only C functions: see caller.pxd.
