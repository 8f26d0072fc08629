"""Runs a signature on rows in batches, and turns its outputs into columns."""
