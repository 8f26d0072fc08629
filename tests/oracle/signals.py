"""Exports `tf.signal` and Keras's functions and layers for audio, with TensorFlow's results.

Each is a signature of one model, and takes a batch of any number of samples.
"""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops
from tensorflow import signal

RANDOM = np.random.default_rng(0)
MODES = tf.Variable(RANDOM.standard_normal((4, 3, 5, 10), np.float32).view(np.complex64))


def masking(x):
    spectra = signal.stft(x, 400, 160)
    mask = tf.sigmoid(tf.abs(spectra) - 8)
    window = signal.inverse_stft_window_fn(160)
    return signal.inverse_stft(spectra * tf.cast(mask, tf.complex64), 400, 160, window_fn=window)


def phases(x):
    spectra = signal.stft(x, 96, 24, 96, signal.hamming_window, pad_end=True)
    turned = tf.exp(1j * tf.cast(tf.math.angle(spectra), tf.complex64))
    return signal.inverse_stft(tf.cast(tf.abs(spectra) ** 0.3, tf.complex64) * turned, 96, 24, 96)


def mfccs(x):
    magnitudes = tf.abs(signal.stft(x, 256, 128))
    weights = signal.linear_to_mel_weight_matrix(20, tf.shape(magnitudes)[-1], 16000, 80, 7600)
    mels = tf.tensordot(magnitudes, weights, 1)
    return signal.mfccs_from_log_mel_spectrograms(tf.math.log(mels + 1e-6))[..., :13]


def frames(x):
    return [
        signal.overlap_and_add(signal.frame(x, 30, 12), 12),
        signal.overlap_and_add(signal.frame(x, 7, 10, pad_end=True, pad_value=2), 7),
        signal.frame(tf.transpose(x), 64, 32, axis=0),
    ]


def windows(x):
    names = "hann", "hamming", "kaiser", "kaiser_bessel_derived", "vorbis"
    functions = [getattr(signal, f"{name}_window") for name in names]
    fixed = [x[:, :64] * window(64) for window in functions]
    return fixed + [x * window(tf.shape(x)[1]) for window in functions[:2]]


def cosines(x):
    kinds = [(1, None), *((kind, norm) for kind in (2, 3, 4) for norm in (None, "ortho"))]
    return [
        *(signal.dct(x, kind, norm=norm) for kind, norm in kinds),
        signal.idct(x[:, :50], n=64),
        signal.inverse_mdct(signal.mdct(x, 64)),
    ]


def whole(x):
    spectrum = signal.fft(tf.cast(x, tf.complex64))
    shifted = signal.fftshift(spectrum, axes=1)
    filtered = signal.irfft(signal.rfft(x) * 0.5)
    return [shifted, signal.ifft(signal.ifftshift(shifted, axes=1)), filtered]


def neural_operator(x):
    spectra = signal.rfft2d(tf.reshape(x[:, :960], [-1, 4, 15, 16]))
    return signal.irfft2d(tf.einsum("bixy,ioxy->boxy", spectra[..., :5, :5], MODES), [15, 16])


def keras_functions(x):
    squares = ops.reshape(x[:, :600], (-1, 20, 30))
    return [
        *ops.fft((x, x * 2)),
        *ops.fft2((squares, -squares)),
        *ops.ifft2((squares, -squares)),
        ops.irfft(ops.rfft(x, 1024)),
        ops.istft(ops.stft(x, 100, 25, 128), 100, 25, 128),
        *ops.stft(x, 64, 32, 64, "hamming", center=False),
        ops.extract_sequences(x, 50, 20),
    ]


def keras_layers():
    mels = layers.MelSpectrogram(256, 64, num_mel_bins=24)
    modes = "log", "magnitude", "psd", "real", "imag", "stft"
    spectrograms = [layers.STFTSpectrogram(mode, 60, 20, 64) for mode in modes]
    spectrograms.append(layers.STFTSpectrogram("log", 32, padding="same", expand_dims=True))
    x = keras.Input((None,))
    return keras.Model(x, [mels(x), *(layer(x[..., None]) for layer in spectrograms)])


def as_signature(function):
    @tf.function(input_signature=[tf.TensorSpec([None, None])], autograph=False)
    def signature(x):
        return {f"y{i}": y for i, y in enumerate(tf.nest.flatten(function(x)))}

    return signature


def main(folder):
    module = tf.Module()
    model = keras_layers()
    module.weights = [MODES, *(weight.value for weight in model.weights)]
    functions = masking, phases, mfccs, frames, windows, cosines, whole
    functions += neural_operator, keras_functions
    signatures = {function.__name__: as_signature(function) for function in functions}
    signatures["keras_layers"] = as_signature(model)
    tf.saved_model.save(module, folder / "signals", signatures)
    inputs = [RANDOM.standard_normal(shape, np.float32) for shape in [(1, 1600), (3, 1009)]]
    cases = [
        (name, {"x": x}, {key: y.numpy() for key, y in signature(x).items()})
        for name, signature in signatures.items()
        for x in inputs
    ]
    (folder / "signals.pickle").write_bytes(pickle.dumps(cases))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
