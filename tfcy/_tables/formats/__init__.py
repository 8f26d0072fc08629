"""Finds, reads and writes the files of tables. This needs the `tables` extra."""
