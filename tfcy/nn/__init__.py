"""A small part of Keras: a stack of layers to train, evaluate and export."""

from tfcy.nn._datasets import load_cifar10, load_cifar100, load_fashion_mnist, load_mnist
from tfcy.nn._layers import Conv2D, Dense, Dropout, Flatten, Input, Layer, MaxPool2D
from tfcy.nn._losses import MeanSquaredError, SparseCategoricalCrossentropy
from tfcy.nn._metrics import Accuracy, BinaryAccuracy, Mean, SparseCategoricalAccuracy
from tfcy.nn._preprocessing import img_to_array, pad_sequences
from tfcy.nn._sequential import History, Sequential

__all__ = [
    "Accuracy",
    "BinaryAccuracy",
    "Conv2D",
    "Dense",
    "Dropout",
    "Flatten",
    "History",
    "Input",
    "Layer",
    "MaxPool2D",
    "Mean",
    "MeanSquaredError",
    "Sequential",
    "SparseCategoricalAccuracy",
    "SparseCategoricalCrossentropy",
    "img_to_array",
    "load_cifar10",
    "load_cifar100",
    "load_fashion_mnist",
    "load_mnist",
    "pad_sequences",
]
