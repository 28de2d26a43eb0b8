"""The fused ops that Paddle writes for GPUs or for AVX-512 alone, against their definitions."""

import json

import numpy as np
import pytest

import stepwell
from tests.frontends.test_control import pir_op

rng = np.random.default_rng(0)
X, Y, W = (rng.standard_normal(shape, np.float32) for shape in ((2, 3, 4), (2, 3, 4), (4, 4)))
SCALE, BIAS = W[:2]
PARTS, PACKED = rng.standard_normal((2, 3, 3, 2, 2), np.float32), rng.standard_normal((4, 3, 4), np.float32)
IDS, MASK = np.int64([[[3], [0], [1]]]), rng.standard_normal((2, 2, 3, 3), np.float32)


def normalised(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * SCALE + BIAS


def attended(parts, mask=0):
    query, key, value = parts.transpose(2, 0, 3, 1, 4)
    weights = np.exp(query @ key.swapaxes(2, 3) / 2 + mask)
    return (weights / weights.sum(-1, keepdims=True) @ value).swapaxes(1, 2)


OPS = {
    "fc": (
        [X, np.pad(W, (0, 4), constant_values=9), BIAS],
        {"in_num_col_dims": 2, "padding_weights": True},
        X @ W + BIAS,
    ),
    "skip_layernorm": ([X, Y, SCALE, BIAS], {"begin_norm_axis": 2}, normalised(X + Y)),
    "fused_fc_elementwise_layernorm": (
        [X, W, Y, W[2], SCALE, BIAS],
        {"x_num_col_dims": 2, "activation_type": "relu", "begin_norm_axis": 2},
        normalised(np.maximum(X @ W + W[2], 0) + Y),
    ),
    "fused_embedding_eltwise_layernorm": (
        [[IDS, 3 - IDS], [W, W.T], BIAS, SCALE],
        {},
        normalised(W[IDS[..., 0]] + W.T[3 - IDS[..., 0]]),
    ),
    "self_dp_attention": ([PARTS], {"alpha": 0.5, "head_number": 2}, attended(PARTS)),
    "multihead_matmul": (
        [X, PACKED, W[:3], MASK],
        {"alpha": 0.5, "head_number": 2},
        attended((np.tensordot(X, PACKED, 1) + W[:3]).reshape(PARTS.shape), MASK).reshape(X.shape),
    ),
    "fusion_transpose_flatten_concat": (
        [[X, Y]],
        {"trans_axis": [0, 2, 1], "flatten_axis": 1, "concat_axis": 1},
        np.hstack([v.swapaxes(1, 2).reshape(2, 12) for v in (X, Y)]),
    ),
    "fused_conv2d_add_act": (
        [X[None], W[:2, :2, None, None], BIAS[:2], Y[None]],
        {"activation": "sigmoid"},
        1 / (1 + np.exp(-np.tensordot(W[:2, :2], X, 1) - BIAS[:2, None, None] - Y))[None],
    ),
}


@pytest.mark.parametrize("kind", OPS)
def test_fused_op(kind, tmp_path):
    operands, attributes, expected = OPS[kind]
    ops, inputs = [], {}

    def declared(operand):
        """The number of a new input, or of a list of them."""
        if isinstance(operand, list):
            parts = list(map(declared, operand))
            ops.append(pir_op("0.combine", parts, len(ops) + 1))
        else:
            name, element = f"x{len(ops)}", f"0.t_{operand.dtype.kind}{8 * operand.itemsize}"
            inputs[name] = operand
            ops.append(pir_op("1.data", [], len(ops) + 1, element, operand.shape, name=name))
        return len(ops)

    numbers = list(map(declared, operands))
    ops += [pir_op(f"1.{kind}", numbers, 90, **attributes), pir_op("1.fetch", [90], 91, name="y", col=0)]
    (tmp_path / "model.json").write_text(json.dumps({"program": pir_op("", [], regions=[ops])}))
    (result,) = stepwell.evaluate(stepwell.import_model(tmp_path / "model.json"), inputs)
    np.testing.assert_allclose(result, expected, atol=1e-5)
