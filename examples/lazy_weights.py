"""List a checkpoint without reading its weights, then read only the largest."""

from pathlib import Path

import tfcy

weights = tfcy.load_checkpoint(Path(__file__).parent / "digits" / "model")
for tensor in weights.values():
    print(tensor.name, tensor.shape, tensor.dtype)

max(weights.values(), key=lambda tensor: tensor.nbytes).display()
