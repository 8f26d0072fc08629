# Only C functions: see _gather.pxd.
