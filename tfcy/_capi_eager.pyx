"""Storage for the function pointers that `_capi_eager.pxd` declares."""
