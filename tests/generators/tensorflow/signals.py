"""Fourier transforms, complex arithmetic and random numbers."""

from functools import partial

import numpy as np

from tests.generators.tensorflow.writer import EXACT, LAYERS, i32, keras, layers, raw, tf


def fourier_transforms(w):
    def audio(x):
        frames = tf.signal.stft(x, 12, 6)
        return tf.abs(frames), tf.signal.inverse_stft(frames, 12, 6), tf.signal.idct(tf.signal.dct(x[:, :5]))

    w.graph(
        "spectrogram_and_back",
        "A short-time transform, its inverse, and the cosine transforms.",
        audio,
        [{"x": w.floats(2, n)} for n in (40, 12)],
        (1e-4, 1e-4),
    )

    def planes(x):
        z = tf.signal.fftshift(tf.signal.fft2d(tf.complex(x, x[0] + 1)))
        return [
            tf.math.angle(z),
            tf.math.imag(tf.signal.ifft3d(tf.math.conj(z) / (1 + 2j) + [1j, 2, 3, -1j])),
            tf.cast(tf.signal.fft(tf.cast(x, tf.complex128)), tf.float64),
            tf.signal.irfft2d(tf.signal.rfft2d(x, [5, 6]), [8, 3]),
            tf.abs(tf.signal.rfft(tf.cast(x, tf.float64))),
            tf.abs(tf.complex(x * 1e30, x)),
        ]

    w.graph(
        "complex_arithmetic",
        "Transforms of several axes, and a magnitude whose square is too large for float32.",
        planes,
        [{"x": w.floats(2, 3, 4)}],
        (1e-4, 1e-4),
    )


def random_numbers(w):
    runs = [{"seed": i32(seed), "n": i32(n)} for seed, n in (([7, 1], 3), ([-3, 2**30], 0))]
    w.graph(
        "stateless_random_uniform",
        "A seed gives TensorFlow's own numbers, in each dtype.",
        lambda seed, n: [
            tf.random.stateless_uniform([n + 2, 3], seed, -5, 1019, dtype)
            for dtype in (tf.float32, tf.float64, tf.int32, tf.int64)
        ],
        runs,
        (1e-7, 0),
    )
    # The counter's low half overflows at once.
    stream = {"key": np.uint64([7]), "counter": np.array([2**64 - 1, 2], np.uint64), "alg": 1}
    w.graph(
        "stateless_random_integers",
        "Integers over a dtype's whole range, and the raw op that limits them.",
        lambda seed, n: [
            *(tf.random.stateless_uniform([n], seed, None, None, dtype) for dtype in (tf.int32, tf.uint64)),
            *(
                raw.StatelessRandomUniformIntV2(shape=[5], minval=least, maxval=least + 1019, **stream)
                for least in (n - 9, tf.cast(n, tf.int64))
            ),
        ],
        runs,
        EXACT,
    )
    w.graph(
        "stateless_random_normal",
        "Normal numbers come in pairs, so an odd count leaves one over.",
        lambda seed, n: [tf.random.stateless_normal([n, 3], seed, dtype=t) for t in (tf.float32, tf.float64)],
        runs,
        LAYERS,
    )
    augment = [
        layers.RandomFlip(seed=1),
        layers.RandomRotation(0.1, seed=2),
        layers.RandomContrast(0.2, seed=3),
    ]
    model = keras.Sequential([keras.Input((4, 5, 3), name="image"), *augment])
    w.saved_model(
        "saved_model_augments",
        "Keras exports these layers switched on, with a seed that each call advances.",
        partial(model.export, verbose=False),
        [{"image": w.floats(2, 4, 5, 3) + 2}] * 2,
    )


GROUPS = [fourier_transforms, random_numbers]
