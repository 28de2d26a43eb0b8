"""Whole models, with random weights."""

import os

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from tests.generators.stablehlo.table import Given, case


def applied(module, *inputs):
    """The module's results, with weights that are constants of the program and are none of them 0 or 1."""
    rng = np.random.default_rng(0)
    examples = [
        jax.ShapeDtypeStruct([n if isinstance(n, int) else 8 for n in x.shape], x.dtype) for x in inputs
    ]
    types = jax.eval_shape(module.init, jax.random.key(0), *examples)
    variables = jax.tree.map(lambda t: rng.uniform(-0.4, 0.4, t.shape).astype(t.dtype), types)
    if "batch_stats" in variables:
        variables["batch_stats"] = jax.tree.map(lambda x: x + 1, variables["batch_stats"])
    return module.apply(variables, *inputs)


class Cnn(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.BatchNorm(use_running_average=True)(nn.Conv(8, (3, 3), strides=2)(x)))
        x = x + nn.Conv(8, (3, 3), feature_group_count=8, kernel_dilation=2)(x)
        x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
        x = nn.GroupNorm(2)(nn.ConvTranspose(4, (3, 3), strides=(2, 2))(x))
        x = nn.avg_pool(nn.silu(x), (2, 2), (2, 2))
        return nn.log_softmax(nn.Dense(5)(x.reshape(x.shape[0], -1)))


@case({"batch": 1}, {"batch": 3})
def flax_cnn(images=Given("batch, 16, 16, 3")):
    """Strided, depthwise, dilated and transposed convolutions, with pools and norms."""
    return applied(Cnn(), images)


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        embedding = nn.Embed(20, 16)
        x = embedding(tokens) + jnp.sin(jnp.arange(tokens.shape[1])[:, None] / (1 + jnp.arange(16)))
        for _ in range(2):
            x = x + nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens))
            x = x + nn.Dense(16)(nn.gelu(nn.Dense(24)(nn.RMSNorm()(x))))
        logits = embedding.attend(x)
        return {"logits": logits, "next": logits[:, -1].argmax(-1)}


@case({"batch": 1, "length": 1}, {"batch": 2, "length": 11})
def flax_transformer(tokens=Given("batch, length", "int32", 0, 20)):
    """A causal transformer whose batch and length are symbolic."""
    return applied(Transformer(), tokens)


@case({"batch": 2, "steps": 1}, {"batch": 3, "steps": 7})
def flax_scanned_rnn(x=Given("batch, steps, 4")):
    """An LSTM forwards and a GRU backwards, each a `lax.scan` of symbolic length."""
    return applied(nn.Bidirectional(nn.RNN(nn.OptimizedLSTMCell(6)), nn.RNN(nn.GRUCell(5))), x)


def keras_on_jax(path):
    """The default export of Keras 3 on JAX: a SavedModel around one XlaCallModule, with its variables."""
    os.environ["KERAS_BACKEND"] = "jax"
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((8, 8, 3), name="image"),
            layers.Conv2D(4, 3, activation="gelu", bias_initializer="normal"),
            layers.BatchNormalization(moving_mean_initializer="normal"),
            layers.MaxPooling2D(),
            layers.Dropout(0.5),
            layers.Reshape((9, 4)),
            layers.LSTM(5),
            layers.Dense(3, activation="softmax"),
        ]
    )
    images = [np.random.default_rng(batch).standard_normal((batch, 8, 8, 3), np.float32) for batch in (1, 4)]
    calls = [({"image": x}, model(x)) for x in images]
    model.export(str(path), verbose=False)
    return calls
