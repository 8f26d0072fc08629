"""Storage for the function pointers that `_capi_experimental.pxd` declares."""
