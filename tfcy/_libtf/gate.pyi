# Only C functions: see _gate.pxd.
