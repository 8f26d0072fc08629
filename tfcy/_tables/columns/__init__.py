"""Reads the columns of Arrow, pandas, Polars and Python into one form, with their nulls."""
