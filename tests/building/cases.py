"""Expressions in which `m` is tfcy.ops or tensorflow. Run, it writes TensorFlow's results."""

import math
import pickle
import sys
from pathlib import Path

import numpy as np

_random = np.random.default_rng(0)


def _floats(*shape, low=-2, high=2):
    return _random.uniform(low, high, shape)


INPUTS = {
    "x": _floats(3, 4),
    "y": _floats(3, 4),
    "row": _floats(4),
    "col": _floats(3, 1),
    "cube": _floats(2, 3, 4),
    "pos": _floats(3, 4, low=0.1, high=0.9),
    "square": _floats(2, 3, 3) + 4 * np.eye(3),
    "pics": _floats(2, 6, 7, 3, low=0, high=1),
    "kernel": _floats(2, 3, 3, 2),
    "photo": _floats(6, 8, 3, low=0, high=1).astype(np.float32),
    "wave": _floats(512, 1, low=-1, high=1).astype(np.float32),
    "odd": np.float32([np.nan, np.inf, -np.inf, 1]),
    "z": (_floats(2, 2, 2) + 1j * _floats(2, 2, 2)).astype(np.complex64),
    "i": np.int32([[7, -3, 0, 12], [1, 2, -8, 5], [4, 4, 9, -1]]),
    "j": np.int32([1, 2, 3, 5]),
    "ids": np.int32([2, 0, 2]),
    "n": np.int32(2),
    "pixels": _random.integers(0, 256, (8, 8, 3), np.uint8),
    "p": np.array([[True, False, True, True]] * 2 + [[False] * 4]),
    "q": np.array([True, False, False, True]),
    "yes": np.bool_(True),
    "record": np.array(b"\n\r\n\x0b\n\x01a\x12\x06\x1a\x04\n\x02\x01\x02", object),  # a: [1, 2]
    "words": np.array([b" Ab c ", "É1".encode(), b""], object),
}


def _each(template, names):
    return [template.format(name) for name in names.split()]


def _lines(text):
    return [
        item.strip() for line in text.splitlines() for item in line.split(" ; ") if item.strip()
    ]


CASES = [
    *_each("m.math.{}(x)", "negative sign reciprocal square exp expm1 floor ceil round sin cos"),
    *_each("m.math.{}(x)", "atan sinh cosh tanh sigmoid erf erfc abs argmax argmin cumsum"),
    *_each("m.math.{}(pos)", "sqrt rsqrt log log1p tan asin acos"),
    *_each("m.math.{}(odd)", "is_nan is_inf is_finite"),
    *_each("m.math.{}(col, row)", "add subtract multiply divide floordiv floormod divide_no_nan"),
    *_each("m.math.{}(col, row)", "maximum minimum squared_difference atan2"),
    *_each("m.math.{}(i, j)", "equal not_equal less less_equal greater greater_equal divide"),
    *_each("m.math.logical_{}(p, q)", "and or xor"),
    *_each("m.math.reduce_{}(cube)", "sum prod mean max min variance std logsumexp"),
    *_each("m.math.reduce_{}(cube, [0, -1], True)", "sum prod mean max min variance std logsumexp"),
    *_each("m.math.reduce_{}(cube, -2)", "sum prod mean max min variance std logsumexp"),
    *_each("m.math.reduce_{}(p, 1)", "all any"),
    *_each("m.nn.{}(4 * cube)", "relu relu6 elu selu softplus l2_loss leaky_relu silu gelu"),
    *_each("m.nn.{}(cube)", "softmax log_softmax sigmoid tanh l2_normalize"),
    *_each("m.nn.{}(cube, 1)", "softmax log_softmax l2_normalize"),
    *_each("m.nn.{}_pool2d(pics, [2, 3], 2, 'SAME')", "max avg"),
    *_each("m.linalg.{}(square)", "det inv trace diag diag_part matrix_transpose norm"),
    *_each("m.bitwise.{}(i, j)", "bitwise_and bitwise_or bitwise_xor left_shift right_shift"),
    *_each("m.strings.{}(words)", "strip lower upper length reduce_join"),
    *_each("m.image.{}(pics)", "flip_left_right flip_up_down"),
    *_each("m.image.resize(pics, [4, 9], '{}')", "bilinear nearest bicubic area"),
    *_each("m.random.{}([2, n], seed=5)", "uniform normal truncated_normal"),
    *_each("col {} row", "+ - * / // % < <= > >="),
    *_each("3 {} x", "+ - * / // % <"),
    *_each("i {} j", "// % / & | ^"),
    *_each("p {} q", "& | ^"),
    *_lines("""
        pos ** row ; 2 ** x ; x ** 2 ; -x ; abs(x) ; ~p ; ~i ; x @ m.transpose(y) ; i == 4 ; i != 4
        words + '!' ; m.abs(z) ; m.math.logical_not(p) ; m.math.pow(pos, y) ; m.add_n([x, y, x])
        m.clip_by_value(x, -1, col * col) ; m.cumsum(x, -1, True, True) ; m.argmax(x, 1, 'int32')
        m.math.top_k(cube, 2) ; m.nn.top_k(row, n) ; m.reduce_sum(x, []) ; m.divide(1, 4)

        m.constant([1, 2]) ; m.constant([1.5]) ; m.constant(2**40) ; m.constant(['a', b'b'])
        m.constant(7, 'float64', [2, 2]) ; m.constant([1, 2, 3, 4], shape=[2, 2]) ; m.constant([])
        m.convert_to_tensor([[n, 1], [2, n]]) ; m.convert_to_tensor([np.float64(1)])
        m.cast(x, 'int32') ; m.cast(x, 'float32') ; m.cast(p, 'float16') ; m.fill([n, 3], row[0])
        m.zeros([n, 1]) ; m.zeros([]) ; m.zeros(2, 'string') ; m.ones([2], 'bool')
        m.ones(3, 'int64')
        m.zeros_like(x) ; m.zeros_like(x, 'int32') ; m.ones_like(i) ; m.ones_like(i, 'float32')
        m.range(n) ; m.range(1, 2.5, 0.5) ; m.range(5, 0, -n) ; m.range(n, dtype='float32')
        m.rank(cube) ; m.shape(cube) ; m.shape(x, 'int64') ; m.size(cube)
        m.ensure_shape(x, [3, None])
        m.reshape(cube, [n, -1]) ; m.reshape(row[:1], []) ; m.squeeze(col, 1) ; m.squeeze(col[:1])
        m.expand_dims(x, -1) ; m.transpose(cube) ; m.transpose(cube, [1, 2, 0])
        m.transpose(row[0])
        m.transpose(z, conjugate=True) ; m.broadcast_to(col, [n, 3, 4]) ; m.tile(x, [n, 1])
        m.pad(x, [[1, 0], [2, 1]]) ; m.pad(x, [[1, 0], [2, 1]], 'REFLECT') ; m.reverse(x, [1])
        m.pad(i, [[1, 0], [0, 1]], constant_values=9)
        m.pad(x, [[1, 1], [0, 1]], constant_values=2)
        m.stack([x, y], -1) ; m.unstack(x, axis=1) ; m.concat([x, col], -1) ; m.concat([x], 0)
        m.split(x, 2, 1) ; m.split(x, [1, -1], -1) ; m.split(x, 2, 1)[1]
        m.slice(x, [1, 1], [2, -1])
        m.where(p) ; m.where(q, x, col) ; m.where(p, 1, 0) ; m.gather(x, ids) ; m.gather(x, n)
        m.gather(cube, [[0, 3], [3, 3]], axis=-1) ; m.gather(x, ids, batch_dims=1)
        m.gather(cube, [[0, 3], [1, 1]], axis=2, batch_dims=1) ; m.gather_nd(x, [[0, 1], [2, 2]])
        m.one_hot(ids, 4) ; m.one_hot(ids, 3, 5, -1, 0) ; m.one_hot(ids, 3, dtype='int64')
        m.identity(x) ; m.identity(words)

        m.matmul(x, y, True) ; m.matmul(cube, y, False, True) ; m.matmul(z, z, True) ; m.eye(n, 3)
        m.linalg.einsum('bij, ik->bkj', cube, x) ; m.linalg.eye(2) ; m.linalg.band_part(x, 0, -1)
        m.linalg.inv(square, True) ; m.linalg.solve(square, cube)
        m.linalg.solve(square, cube, True)
        m.linalg.cholesky(m.linalg.matmul(x, x, False, True)) ; m.linalg.qr(square)
        m.linalg.svd(x)
        m.linalg.svd(x, compute_uv=False) ; m.norm(x, 1, -1, True) ; m.norm(x, np.inf, 0)

        m.nn.gelu(x, True) ; m.nn.bias_add(x, row) ; m.nn.embedding_lookup(x, ids)
        m.nn.conv2d(pics, kernel, 2, 'SAME') ; m.nn.conv2d(pics, kernel, 1, 'VALID', dilations=2)
        m.nn.conv2d(pics, kernel, [1, 2], [[0, 0], [1, 2], [0, 1], [0, 0]])
        m.nn.depthwise_conv2d(pics, kernel, [1, 2, 2, 1], 'SAME') ; m.nn.dropout(photo, 0.3, seed=1)
        m.nn.batch_normalization(x, row, pos, col, y, 0.1)
        m.nn.batch_normalization(x, row, pos, None, None, 0.1)
        m.nn.softmax_cross_entropy_with_logits(m.nn.softmax(y), x)
        m.nn.sigmoid_cross_entropy_with_logits(pos, x)
        m.nn.sparse_softmax_cross_entropy_with_logits(ids, x)
        m.nn.sparse_softmax_cross_entropy_with_logits([ids, ids], cube)

        m.random.uniform([4], 3, 9, 'int32', 2)
        m.random.uniform([2], -1, row[0] ** 2, 'float64', 2)
        m.random.shuffle(i, 3) ; m.random.categorical(m.cast(x, 'float32'), 5, seed=4)
        m.bitwise.invert(i) ; m.strings.lower(words, 'utf-8') ; m.strings.length(words, 'UTF8_CHAR')
        m.strings.substr(words[:2], 1, n) ; m.strings.join([words, 'x'], '-')
        m.strings.split('a b')
        m.strings.reduce_join([words, words], 0, separator=',') ; m.strings.split(words).values
        m.strings.split(words, 'b').row_splits ; m.strings.regex_replace(words, '[a-z]', '<\\\\0>')
        m.strings.regex_replace(words, words[1], 'x') ; m.strings.regex_full_match(words, '.*1')
        m.strings.to_number(m.strings.as_string(i), 'int64') ; m.strings.as_string(x, 2)
        m.strings.to_hash_bucket_fast(words, 1000)

        m.io.parse_tensor(m.io.serialize_tensor(i), 'int32') ; m.io.decode_raw(['abcd'], 'int16')
        m.io.encode_base64(words, True) ; m.io.decode_base64(m.io.encode_base64(words))
        m.io.parse_example([record], {'a': m.io.FixedLenFeature([2], 'int64')})['a']
        m.io.parse_single_example(record, {'a': m.io.VarLenFeature('int64')})['a'].values
        m.io.decode_csv(['1,a', ',b'], [[5], ['']]) ; m.io.read_file(np.__file__)
        m.io.decode_png(m.io.encode_png(pixels), 1)
        m.io.decode_jpeg(m.io.encode_jpeg(pixels), 3, 2)
        m.io.decode_image(m.image.encode_png(pixels), 3, expand_animations=False)
        m.image.decode_image(m.image.encode_jpeg(pixels, quality=50), dtype='float32')
        m.image.decode_png(m.io.encode_png(pixels)) ; m.image.decode_jpeg(m.io.encode_jpeg(pixels))
        m.image.resize(pixels, [n, 3]) ; m.image.crop_to_bounding_box(pics, 1, n, 3, 4)
        m.image.rgb_to_hsv(photo) ; m.image.hsv_to_rgb(photo) ; m.image.rgb_to_grayscale(photo)
        m.image.rgb_to_grayscale(pixels) ; m.image.convert_image_dtype(pixels, 'float32')
        m.image.convert_image_dtype(photo, 'uint8') ; m.image.convert_image_dtype(pixels, 'int16')
        m.image.convert_image_dtype(2 * photo - 0.5, 'uint8', True)
        m.image.convert_image_dtype(photo * 2, 'int32', True)
        m.image.convert_image_dtype(m.cast(pixels, 'int16') * 100, 'uint8')
        m.image.non_max_suppression([[0., 0, 1, 1], [0, 0, 1, .9], [2, 2, 3, 3]], photo[0, 0], n)
        m.audio.decode_wav(m.audio.encode_wav(wave, 8000))
        m.audio.mfcc(m.audio.spectrogram(wave, 256, 128, True), 16000)

        m.cond(yes, lambda: {'a': i + j, 'b': 1}, lambda: {'a': i, 'b': n})
        m.cond(~yes, lambda: i[0], lambda: m.cond(n > 1, lambda: j[:n], lambda: j))
        m.while_loop(lambda k, s: k < 5, lambda k, s: (k + n, s + i), (0, i))
        m.while_loop(lambda k: yes, lambda k: [k * j], [j], maximum_iterations=n)
        m.map_fn(lambda r: m.reduce_sum(r * j), i) ; m.map_fn(lambda r: r[:n], i)
    """),
]

# TensorFlow's indexing lacks some of these, so NumPy gives their results.
INDEXES = _lines("""
    x[1] ; x[-1, 2] ; x[n] ; x[-n] ; x[1:] ; x[::-1, :n] ; x[:, -2::-2] ; x[5:1] ; x[:10**30]
    x[()]
    cube[..., 1] ; cube[None, 0, ..., None] ; cube[:, n - 1 : n + 1, ::n] ; row[np.int64(1)]
    x[...]
    x[ids] ; x[[-1, 0]] ; x[[]] ; cube[:, ids, 1:] ; cube[..., [[0, -1]]] ; cube[..., ids, :]
    x[p] ; x[:, q] ; cube[:, p] ; cube[..., p] ; cube[..., p[:, 1], 1:] ; x[x > 0] ; words[1]
""")


def _gelu(x, approximate):
    """TensorFlow rounds its constants to float32."""
    if approximate:
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def _write_results(path):
    import tensorflow as tf

    tf.audio.spectrogram = lambda *args: tf.raw_ops.AudioSpectrogram(
        input=args[0], window_size=args[1], stride=args[2], magnitude_squared=args[3]
    )
    tf.audio.mfcc = lambda values, rate: tf.raw_ops.Mfcc(spectrogram=values, sample_rate=rate)
    tf.nn.gelu = lambda x, approximate=False: _gelu(x.numpy(), approximate)
    names = {"m": tf, "np": np, **{key: tf.constant(value) for key, value in INPUTS.items()}}
    results = {}
    for case in CASES:
        tf.random.set_seed(1)
        leaves = tf.nest.flatten(eval(case, names))
        kinds = [object if leaf.dtype == tf.string else None for leaf in map(tf.constant, leaves)]
        results[case] = [
            np.asarray(tf.constant(x).numpy(), k) for x, k in zip(leaves, kinds, strict=True)
        ]
    Path(path).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    _write_results(sys.argv[1])
