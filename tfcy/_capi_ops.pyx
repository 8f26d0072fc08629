"""Storage for the function pointers that `_capi_ops.pxd` declares."""
