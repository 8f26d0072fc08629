"""Rules for Fourier transforms, complex numbers and audio."""
