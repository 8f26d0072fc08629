"""Storage for the function pointers that `_capi.pxd` declares."""
