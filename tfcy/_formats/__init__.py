"""Recognising, reading and safely writing model files. It may use `protos` and the errors."""
