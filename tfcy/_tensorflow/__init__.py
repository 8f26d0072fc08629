"""TensorFlow as a back end: finding its library, the owners of its handles, and its runs."""
