"""Train the example model in examples/digits. It needs TensorFlow and scikit-learn.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, CC BY 4.0).
"""

import shutil
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

FOLDER = Path(__file__).parent.parent / "examples" / "digits"


def main():
    keras.utils.set_random_seed(0)
    digits = load_digits()
    train_images, test_images, train_labels, test_labels = train_test_split(
        digits.images.astype(np.uint8), digits.target, test_size=0.2, random_state=0
    )
    network = keras.Sequential(
        [
            keras.Input((8, 8)),
            keras.layers.Rescaling(1 / 16),
            keras.layers.Flatten(),
            keras.layers.Dense(64, activation="relu"),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    network.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    network.fit(train_images, train_labels, epochs=100, verbose=0)
    _, accuracy = network.evaluate(test_images, test_labels, verbose=0)
    print(f"accuracy on {len(test_labels)} held-out images: {accuracy:.1%}")

    def classify(image):
        probabilities = network(image)
        return {"probabilities": probabilities, "digit": tf.argmax(probabilities, axis=1)}

    archive = keras.export.ExportArchive()
    archive.track(network.layers[-2])
    archive.track(network.layers[-1])
    archive.add_endpoint("serving_default", classify, [tf.TensorSpec((None, 8, 8), name="image")])
    shutil.rmtree(FOLDER / "model", ignore_errors=True)
    archive.write_out(str(FOLDER / "model"), verbose=False)
    np.savez_compressed(FOLDER / "held_out.npz", images=test_images, labels=test_labels)


if __name__ == "__main__":
    main()
