"""Rules for lookup tables and hashing."""
