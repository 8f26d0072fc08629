"""Train a small convolutional network on 8x8 digits, export it and run it. It needs scikit-learn.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, CC BY 4.0).
"""

import sys
import tempfile

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tfcy
from tfcy import nn

digits = load_digits()
images = (digits.images[..., None] / 16).astype(np.float32)
x, held_out_x, y, held_out_y = train_test_split(
    images, digits.target, test_size=0.2, random_state=0
)

tfcy.ops.random.set_seed(0)
network = nn.Sequential(
    [
        nn.Input((8, 8, 1), name="image"),
        nn.Conv2D(16, 3, activation="relu"),
        nn.MaxPool2D(),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Dense(64, activation="relu"),
        nn.Dense(10, activation="softmax"),
    ]
)
network.compile(tfcy.train.Adam(0.003), "sparse_categorical_crossentropy", metrics=["accuracy"])
network.fit(x, y, epochs=30)

with tempfile.TemporaryDirectory() as scratch:
    folder = sys.argv[1] if sys.argv[1:] else scratch
    network.export(folder)
    with tfcy.load(folder) as model:
        predicted = model(image=held_out_x)["output_0"].argmax(axis=1)
print(f"accuracy on {len(predicted)} held-out images: {np.mean(predicted == held_out_y):.1%}")
