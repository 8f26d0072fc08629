"""Rules for more arithmetic, and the less usual dtypes."""
