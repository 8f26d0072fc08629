"""The one way in and the one way out for arrays. It may use `_tensorflow` and all below that."""
