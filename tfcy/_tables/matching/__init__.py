"""Turns the columns of a table, or JSON values, into the inputs of a signature."""
