"""The one way in and the one way out for arrays. It may use `_libtf` and all below that."""
