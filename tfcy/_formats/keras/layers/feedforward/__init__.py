"""Dense, convolutional, pooling, reshaping, merging and normalizing layers, and activations."""
