"""Load a SavedModel and classify 8x8 images of digits that it has never seen."""

from pathlib import Path

import numpy as np

import tfcy

folder = Path(__file__).parent / "digits"
held_out = np.load(folder / "held_out.npz")

with tfcy.load(folder / "model") as model:
    print(model.signatures["serving_default"])
    digits = model(image=held_out["images"])["digit"]

print("predicted:", digits[:20])
print("true:     ", held_out["labels"][:20])
print(f"accuracy on {len(digits)} images: {np.mean(digits == held_out['labels']):.1%}")
