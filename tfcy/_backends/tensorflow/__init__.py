"""Runs in TensorFlow's sessions and in its eager runtime."""
