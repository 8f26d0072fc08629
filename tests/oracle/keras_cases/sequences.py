"""Recurrent layers, their wrappers, attention and masks."""

import importlib
import tempfile

import numpy as np

from tests.oracle.keras_cases import case


def model_of(keras, inputs, **results):
    """Return a model with an output for each tensor among the results, however they are nested."""

    def named(name, value):
        if not isinstance(value, list | tuple):
            return {name: value}
        return {k: x for i, item in enumerate(value) for k, x in named(f"{name}{i}", item).items()}

    outputs = {key: x for name, value in results.items() for key, x in named(name, value).items()}
    return keras.Model(inputs, outputs)


def with_gaps(model, length=5):
    """Return a model and calls, in whose sequences some steps are zeros: first, last or all."""
    random, calls = np.random.default_rng(0), []
    for rows, steps in ((4, length), (1, 2)):
        calls.append({})
        for x in model.inputs:
            value = random.uniform(-2, 2, [rows, *(size or steps for size in x.shape[1:])])
            if value.ndim > 2 and rows > 1:
                value[0, :2] = value[1, -2:] = value[1, 1] = value[2] = 0
            calls[-1][x._keras_history[0].name] = value.astype(np.float32)
    return model, calls


@case()
def recurrent(keras):
    layers, x = keras.layers, keras.Input((None, 3), name="x")
    fixed, h, c = keras.Input((2, 3), name="fixed"), *(keras.Input((2,), name=n) for n in "hc")
    everything = {"return_sequences": True, "return_state": True}
    hard = {"recurrent_activation": "hard_sigmoid"}
    stack = [layers.LSTMCell(2), layers.GRUCell(2), layers.LSTMCell(2), layers.SimpleRNNCell(2)]
    return model_of(
        keras,
        [x, fixed, h, c],
        simple=layers.SimpleRNN(4, "relu", go_backwards=True, **everything)(x),
        lstm=layers.LSTM(2, **everything)(x, initial_state=[h, c]),
        hard=layers.LSTM(4, use_bias=False, implementation=1, dropout=0.5, **hard)(x),
        gru=layers.GRU(2, "softsign", **everything)(x, initial_state=h),
        early=layers.GRU(4, reset_after=False, **hard)(x),
        unrolled=layers.GRU(4, use_bias=False, unroll=True, return_sequences=True)(fixed),
        cell=layers.RNN(layers.GRUCell(4, reset_after=False, use_bias=False))(x),
        stack=layers.RNN(stack, **everything)(x, initial_state=[[h, c], c, [c, h], h]),
        step=layers.LSTMCell(2)(h, [h, c]),
    )


@case()
def masked(keras):
    layers, x, h = keras.layers, keras.Input((None, 3), name="x"), keras.Input((2,), name="h")
    y, rnn, gru = layers.Masking()(x), layers.SimpleRNN, layers.GRUCell
    sequence = {"return_sequences": True}
    zeroes, kept = {"zero_output_for_mask": True}, x[:, :, 0] > 0
    model = model_of(
        keras,
        [x, h],
        masking=layers.Masking(0.0)(x),
        lstm=layers.LSTM(2, "elu", return_state=True, **sequence)(y),
        backwards=rnn(2, go_backwards=True, **sequence)(y),
        zeroed=layers.RNN(gru(2), return_state=True, **zeroes, **sequence)(y),
        zeroed_last=layers.RNN(gru(2), **zeroes)(y),
        given=rnn(2, return_state=True, **sequence)(y, initial_state=h),
        explicit=rnn(2, **sequence)(x, initial_state=h, mask=kept),
        second=rnn(2)(rnn(2, **sequence)(y)),
        stack=layers.RNN([gru(3), gru(2)], **sequence)(y),
        after_steps=rnn(2)(layers.TimeDistributed(layers.Dense(2))(y)),
    )
    return with_gaps(model)


@case()
def bidirectional(keras):
    layers, x = keras.layers, keras.Input((None, 3), name="x")
    a, b = (keras.Input((2,), name=name) for name in "ab")
    y, both, rnn = layers.Masking()(x), layers.Bidirectional, layers.SimpleRNN
    sequence = {"return_sequences": True}
    lstm = layers.LSTM(2, "elu", return_state=True, **sequence)
    backward = layers.GRU(3, "elu", go_backwards=True, **sequence)
    model = model_of(
        keras,
        [x, a, b],
        concat=both(lstm)(y, initial_state=[a, b, b, b]),
        sum=both(rnn(2, **sequence), "sum")(y),
        mul=both(rnn(2), "mul")(y),
        ave=both(rnn(2), "ave")(both(rnn(2, **sequence))(y)),
        apart=both(rnn(2, return_state=True, **sequence), None)(x),
        backward=both(rnn(2, **sequence), backward_layer=backward)(y),
        frozen=both(rnn(2), trainable=False)(x),
    )
    return with_gaps(model)


@case(libraries=["tf_keras"])
def time_major(keras):
    layers, x = keras.layers, keras.Input((4, 3), name="x")
    options = {"time_major": True, "return_sequences": True}
    y = layers.Masking()(x)
    model = model_of(
        keras,
        x,
        gru=layers.GRU(2, "elu", return_state=True, **options)(y),
        both=layers.Bidirectional(layers.SimpleRNN(2, **options))(y),
    )
    return with_gaps(model)


@case()
def stateful(keras):
    layers = keras.layers
    x, h = keras.Input((None, 3), batch_size=2, name="x"), keras.Input((2,), 2, name="h")
    return model_of(
        keras,
        [x, h],
        lstm=layers.LSTM(2, "elu", stateful=True, return_sequences=True)(x),
        given=layers.SimpleRNN(2, stateful=True)(x, initial_state=h),
        both=layers.Bidirectional(layers.SimpleRNN(2, stateful=True))(x),
    )


@case(libraries=["tf_keras"], random_weights=False)
def cudnn(keras):
    """These layers need a GPU, so the results are those of plain ones with converted weights."""
    layers = importlib.import_module("tf_keras.src.layers")

    def build(lstm, gru):
        x, nested = keras.Input((None, 3), name="x"), keras.Input((2, 4, 3), name="nested")
        return model_of(
            keras,
            [x, nested],
            lstm=lstm(2, return_sequences=True, return_state=True)(x),
            gru=layers.TimeDistributed(gru(4, go_backwards=True))(nested),
            both=layers.Bidirectional(gru(2, return_sequences=True))(x),
        )

    model, plain = build(layers.CuDNNLSTM, layers.CuDNNGRU), build(layers.LSTM, layers.GRU)
    random = np.random.default_rng(0)
    model.set_weights([random.uniform(-1, 1, weight.shape) for weight in model.weights])
    with tempfile.TemporaryDirectory() as folder:
        model.save_weights(f"{folder}/cudnn.h5")
        plain.load_weights(f"{folder}/cudnn.h5")
    model.call = plain.call
    return model


@case()
def convolutional(keras):
    layers = keras.layers
    lines, frames = (
        keras.Input((None, 6, 2), name="lines"),
        keras.Input((3, 5, 6, 2), name="frames"),
    )
    volumes, h = keras.Input((2, 3, 4, 3, 1), name="volumes"), keras.Input((6, 2), name="h")
    everything = {"return_sequences": True, "return_state": True}
    same = {"padding": "same"}
    model = model_of(
        keras,
        [lines, frames, volumes, h],
        line=layers.ConvLSTM1D(2, 2, dilation_rate=2, **same)(lines, initial_state=[h, h]),
        both=layers.Bidirectional(layers.ConvLSTM1D(2, 3, return_sequences=True))(lines),
        strided=layers.ConvLSTM2D(2, (2, 3), 2, **everything)(frames),
        masked=layers.ConvLSTM1D(2, 3, **everything, **same)(layers.Masking()(lines)),
        volume=layers.ConvLSTM3D(2, 2, use_bias=False, go_backwards=True)(volumes),
    )
    return with_gaps(model)


@case(libraries=["keras"])
def convolutional_with_channels_first(keras):
    x, h = keras.Input((3, 2, 5, 4), name="x"), keras.Input((3, 4, 3), name="h")
    options = {"data_format": "channels_first", "return_sequences": True, "return_state": True}
    return model_of(keras, [x, h], y=keras.layers.ConvLSTM2D(3, 2, **options)(x, [h, h]))


@case()
def time_distributed(keras):
    layers, each = keras.layers, keras.layers.TimeDistributed
    x, nested = keras.Input((None, 3), name="x"), keras.Input((4, 3, 2), name="nested")
    block = keras.Sequential([keras.Input((3, 2)), layers.Conv1D(2, 2), layers.Dense(3)])
    inner = each(layers.SimpleRNN(2))(layers.Masking()(nested))
    model = model_of(
        keras,
        [x, nested],
        dense=each(layers.Dense(2, "softmax"))(x),
        twice=each(each(layers.Dense(2)))(nested),
        block=each(block)(nested),
        inner=inner,
        outer=layers.SimpleRNN(2)(inner),
        made=layers.SimpleRNN(2)(each(layers.Masking())(x)),
    )
    return with_gaps(model)


@case()
def multi_head(keras):
    layers, attention = keras.layers, keras.layers.MultiHeadAttention
    q, v = keras.Input((None, 4), name="q"), keras.Input((6, 3), name="v")
    grid, allowed = keras.Input((3, 2, 4), name="grid"), keras.Input((6, 6), name="allowed")
    shows = {"return_attention_scores": True}

    def masked(x):
        return layers.Masking()(x)

    lost, binary = masked(q), allowed > 0
    first = attention(2, 3)(lost, lost)
    model = model_of(
        keras,
        [q, v, grid, allowed],
        plain=attention(2, 3)(q, q),
        cross=attention(2, 3, 5, use_bias=False, output_shape=(2, 3))(q, v, **shows),
        keyed=attention(3, 2, output_shape=(5,))(q, v, allowed, use_causal_mask=True),
        given=attention(2, 2)(v, v, attention_mask=binary),
        masked=attention(2, 2)(masked(q), masked(v), use_causal_mask=True),
        dropped=attention(2, 2, dropout=0.1)(masked(q), v, masked(v), **shows),
        again=attention(2, 2)(first, lost),
        pooled=layers.SimpleRNN(2)(first),
        grid=attention(2, 2)(grid, grid, **shows),
        rows=attention(2, 2, attention_axes=(1,))(grid, grid, **shows),
    )
    return with_gaps(model)


@case(libraries=["keras"])
def grouped_and_gated(keras):
    layers, x = keras.layers, keras.Input((None, 4), name="x")
    grouped, y = layers.GroupQueryAttention, layers.Masking()(x)
    model = model_of(
        keras,
        x,
        grouped=grouped(3, 4, 2)(y, y, use_causal_mask=True),
        shown=grouped(3, 2, 1, use_bias=False, use_gate=True)(y, x, return_attention_scores=True),
        near=grouped(2, 2, 2, sliding_window=2)(x, x),
        gated=layers.MultiHeadAttention(2, 3, 2, use_gate=True, sliding_window=3)(x, x),
    )
    return with_gaps(model)


@case()
def one_head(keras):
    layers = keras.layers
    q, k = keras.Input((None, 3), name="q"), keras.Input((6, 3), name="k")
    v = keras.Input((6, 3), name="v")
    some_q, some_v = layers.Masking()(q), layers.Masking()(v)
    shows = {"return_attention_scores": True}
    model = model_of(
        keras,
        [q, k, v],
        dot=layers.Attention()([q, k]),
        scaled=layers.Attention(True, dropout=0.1)([q, some_v, k], **shows),
        causal=layers.Attention()([some_q, some_v, k], use_causal_mask=True),
        concat=layers.Attention(True, "concat")([some_q, v, k]),
        additive=layers.AdditiveAttention()([some_q, some_v, k], **shows),
        unscaled=layers.AdditiveAttention(False)([q, q], use_causal_mask=True),
        pooled=layers.SimpleRNN(2)(layers.Attention()([some_q, k])),
    )
    return with_gaps(model)


@case(refused="'Counter' is a custom cell")
def custom_cell(keras):
    class Counter(keras.layers.SimpleRNNCell):
        pass

    x = keras.Input((2, 3), name="x")
    return keras.Model(x, keras.layers.RNN(Counter(2))(x))
