"""The processes of `tfcy serve`: ports, signals, workers and the weights that they share."""
