"""Input pipelines that run inside TensorFlow's runtime, with the names of `tf.data`."""

from tfcy.data._dataset import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Dataset
from tfcy.data._iterator import Iterator
from tfcy.data._readers import FixedLengthRecordDataset, TextLineDataset, TFRecordDataset
from tfcy.ops.io import FixedLenFeature, VarLenFeature, parse_example, parse_single_example

make_initializable_iterator = Dataset.make_initializable_iterator
make_one_shot_iterator = Dataset.make_one_shot_iterator

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "Dataset",
    "FixedLenFeature",
    "FixedLengthRecordDataset",
    "Iterator",
    "TFRecordDataset",
    "TextLineDataset",
    "VarLenFeature",
    "make_initializable_iterator",
    "make_one_shot_iterator",
    "parse_example",
    "parse_single_example",
]
