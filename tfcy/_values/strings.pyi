# Only C functions: see _strings.pxd.
