"""The gRPC side of both protocols: receiving, parsing and answering calls."""
