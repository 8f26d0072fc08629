"""Rules for Fourier transforms, complex numbers and audio."""

from tfcy._compiler.rules.signals import audio, complex_numbers, fourier, framing  # noqa: F401 (their rules)
