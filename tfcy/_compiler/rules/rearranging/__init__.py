"""Rules for diagonals, scatters, sorting and other rearrangements."""
