"""What a case is, and the helpers that describe its model and inputs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import paddle
from paddle import nn, static

PIR = int(paddle.__version__.split(".")[0]) >= 3
INF, NAN = float("inf"), float("nan")
EXACT, CLOSE, LAYERS = (0, 0), (1e-5, 1e-6), (1e-4, 2e-5)  # (rtol, atol)


@dataclass
class Case:
    name: str
    about: str
    # A function of the input tensors (saved with save_inference_model) or, when
    # `jit` is set, a factory for an nn.Layer (saved with jit.save).
    build: Callable
    # One {input name: array or Random} per run. A dim that differs is saved as -1.
    runs: list
    tolerance: tuple = CLOSE
    jit: bool = False
    only: str | None = None  # "legacy" or "pir"
    refuse: list | None = None
    damage: Callable | None = None  # spoils the case folder after saving
    separate_params: bool = False
    optimiser: str | None = None  # keep what the predictor saves, "plain" or for "onednn"
    float64_twin: bool = False  # take expected values from a float64 copy of the model


class Random:
    """An array that is drawn later, from the generator of the case that uses it."""

    def __init__(self, draw):
        self.draw = draw


def normal(*shape, mean=0.0, std=1.0, dtype="float32"):
    return Random(lambda rng: np.asarray(rng.normal(mean, std, shape), dtype))


def uniform(low, high, *shape):
    return Random(lambda rng: np.asarray(rng.uniform(low, high, shape), "float32"))


def ints(low, high, *shape, dtype="int64"):
    return Random(lambda rng: np.asarray(rng.randint(low, high, shape), dtype))


def nonzero(limit, *shape, dtype="int64"):
    values = [v for v in range(-limit, limit + 1) if v]
    return Random(lambda rng: np.asarray(rng.choice(values, shape), dtype))


def bools(*shape):
    return ints(0, 2, *shape, dtype="bool")


def f32(values):
    return np.array(values, "float32")


def i32(values):
    return np.array(values, "int32")


def i64(values):
    return np.array(values, "int64")


def around(*centres):
    """Each centre with its two float32 neighbours, then the same negated."""
    mid = f32(centres)
    near = np.concatenate([np.nextafter(mid, f32(-INF)), mid, np.nextafter(mid, f32(INF))])
    return np.concatenate([near, -near])


def on(*arrays):
    """Runs for a model whose only input is x."""
    return [{"x": array} for array in arrays]


def raw_op(kind, inputs, outputs, **attributes):
    """Append a legacy op directly, to reach what the public API hides. `outputs` maps slots to dtypes."""
    helper = paddle.base.layer_helper.LayerHelper(kind)
    results = {slot: helper.create_variable_for_type_inference(dtype) for slot, dtype in outputs.items()}
    helper.append_op(type=kind, inputs=inputs, outputs=results, attrs=attributes)
    return list(results.values())


def legacy_op(kind, inputs, **attributes):
    return raw_op(kind, inputs, {"Out": inputs["X"].dtype}, **attributes)[0]


def const(values, dtype):
    return paddle.assign(np.array(values, dtype))


def parameter(shape, dtype):
    """Named here because Paddle 3 numbers unnamed parameters across the whole process."""
    return static.create_parameter(shape, dtype, name=paddle.utils.unique_name.generate("weight"))


def scalar(value, dtype="int64"):
    return paddle.full([1], value, dtype)


def each(names, *operands):
    return [getattr(paddle, name)(*operands) for name in names.split()]


class Function(nn.Layer):
    """Lets `jit.save` turn a Python function's control flow and indexing into ops."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, i):
        return self.function(x, i)
