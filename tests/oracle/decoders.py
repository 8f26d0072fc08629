"""Saves decoders and detectors that are written by hand, with TensorFlow's answers."""

import pickle
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
RANDOM = np.random.default_rng(0)
TABLE, MIXING, SCORING = (RANDOM.normal(size=x).astype("f4") for x in [(14, 8), (8, 8), (8, 14)])
CALLS = [RANDOM.integers(0, 14, shape, np.int32) for shape in [(2, 3), (1, 1), (5, 4)]]


def transducer(ids):
    """Emit up to three tokens for each frame."""
    frames, state = tf.gather(TABLE, ids[0]), tf.zeros([1, 8])
    tokens = tf.TensorArray(tf.int32, 0, dynamic_size=True, element_shape=[])
    for frame in frames:
        for _ in tf.range(3):
            token = tf.argmax((tf.tanh(state + frame) @ SCORING)[0], output_type=tf.int32)
            if token < 4:
                break
            tokens = tokens.write(tokens.size(), token)
            state = tf.tanh(state @ MIXING + tf.gather(TABLE, token))
    return tokens.stack()


def boxes_by_class(ids):
    values = tf.sigmoid(tf.gather(TABLE, tf.reshape(ids, [-1])))
    kept = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)
    for label in tf.range(2):
        chosen = tf.image.non_max_suppression(values[:, :4], values[:, 4 + label], 4, 0.4, 0.5)
        kept = kept.write(label, tf.gather(values[:, :4], chosen))
    return kept.concat()


def old_decoder(ids):
    def step(time, tokens, state, has_ended):
        state = tf.tanh(state @ MIXING)
        token = tf.argmax(state @ SCORING, -1, output_type=tf.int32)
        has_ended |= tf.equal(token, 1) | (time >= 5)
        return [time + 1, tokens.write(time, token), state + tf.gather(TABLE, token), has_ended]

    tokens = tf.TensorArray(tf.int32, 0, dynamic_size=True)
    firsts = [0, tokens, tf.gather(TABLE, ids[:, 0]), ids[:, 0] < 0]
    return v1.while_loop(lambda *x: ~tf.reduce_all(x[-1]), step, firsts)[1].stack()


def old_detector(ids):
    def pad_or_clip(row):
        values = tf.sigmoid(tf.gather(TABLE, row))
        boxes = tf.gather(values, tf.image.non_max_suppression(values[:, :4], values[:, 4], 3))
        missing = 2 - tf.shape(boxes)[0]
        return tf.cond(
            missing < 0, lambda: boxes[:2], lambda: tf.pad(boxes, [[0, missing], [0, 0]])
        )

    return v1.map_fn(pad_or_clip, ids, dtype=tf.float32)


def old_cases(ids):
    def repeated():
        def step(i, x):
            return [i + 1, tf.cond(i > 0, lambda: tf.tanh(x @ MIXING), lambda: x)]

        return v1.while_loop(lambda i, _: i < 3, step, [0, state])[1]

    state, size = tf.gather(TABLE, ids[:, 0]), tf.size(ids)
    return tf.case([(size > 9, lambda: -state), (size > 3, repeated)], lambda: state[:1])


def save(folder, function):
    with tf.Graph().as_default(), v1.Session() as session:
        ids = v1.placeholder(tf.int32, [None, None])
        result = function(ids)
        v1.saved_model.simple_save(session, str(folder), {"ids": ids}, {"result": result})
        cases = [(x, session.run(result, {ids: x})) for x in CALLS]
    folder.with_suffix(".pickle").write_bytes(pickle.dumps(cases))


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for function in (transducer, boxes_by_class):
        save(root / function.__name__, tf.function(function))
    v1.disable_control_flow_v2()
    for function in (old_decoder, old_detector, old_cases):
        save(root / function.__name__, function)
