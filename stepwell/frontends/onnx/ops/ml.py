"""The `ai.onnx.ml` ops that prepare features: scalers, imputers, encoders and selectors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check
from stepwell.errors import UnsupportedError
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Array, DType, Value, dims
from stepwell.ir.types import F32, F64, I64, is_float


def _per_feature(node: Node, name: str, dtype: DType, default: Any = None) -> Value:
    """An attribute that has a number for each feature, or one for all."""
    listed = np.array(node[name] if default is None else node.get(name, default), dtype)
    if listed.size == 1:
        return tensor.constant(listed.reshape(()))
    return tensor.conform(tensor.constant(listed), node.x.shape[-1:], f"it has {{}} {name} for {{}} features")


def _as_floats(x: Value) -> Value:
    return x if x.dtype == F64 else arith.cast(x, F32)


@converts("ai.onnx.ml.Scaler")
def scaler(node: Node) -> Value:
    x = _as_floats(node.x)
    centred = x - _per_feature(node, "offset", x.dtype, 0)
    return arith.cast(centred * _per_feature(node, "scale", x.dtype, 1), F32)


@converts("ai.onnx.ml.Normalizer")
def normalizer(node: Node) -> Value:
    x = arith.cast(node.x, F32)
    p = node.choice("norm", {"MAX": None, "L1": 1.0, "L2": 2.0}, "MAX")
    if p is None:
        norm = nn.reduce(x, combine="max", axes=[-1], keep_dims=True)
    else:
        norm = nn.p_norm(x, p=p, axes=[-1], keep_dims=True)
    return x / arith.where(arith.equal(norm, 0), 1, norm)


@converts("ai.onnx.ml.Binarizer")
def binarizer(node: Node) -> Value:
    return arith.cast(_as_floats(node.x) > node.get("threshold", 0.0), node.x.dtype)


@converts("ai.onnx.ml.Imputer")
def imputer(node: Node) -> Value:
    x = node.x
    replaced = {"float": node.get("replaced_value_float", 0.0), "int64": node.get("replaced_value_int64", 0)}
    kind = "float" if is_float(x.dtype) else "int64"
    is_missing = nn.is_nan(x) if math.isnan(replaced[kind]) else arith.equal(x, replaced[kind])
    return arith.where(is_missing, _per_feature(node, f"imputed_value_{kind}s", x.dtype), x)


@converts("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(node: Node) -> Value:
    chosen = node.input(1)
    result = nn.take(node.x, nn.reshape(chosen, shape=[chosen.size]), axis=-1, wrap=False)
    return nn.unsqueeze(result, axes=[0]) if result.rank == 1 else result


@converts("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(node: Node) -> Value:
    """Each input is cut or padded with zeros to its stated width."""
    widths, parts = node["inputdimensions"], []
    check(len(widths) == len(node.inputs), f"it has {len(node.inputs)} inputs, but {len(widths)} widths")
    for x, width in zip(node.operands, widths, strict=True):
        shape = (1, x.size) if x.rank <= 1 else (x.shape[0], dims.product(x.shape[1:]))
        rows = nn.reshape(arith.cast(x, F32), shape=shape)
        parts.append(nn.pad(rows, low=[0, 0], high=[0, width - shape[1]]))
    return nn.concat(*parts, axis=1)


def _refuse_strings(node: Node, *names: str) -> None:
    for name in names:
        if node.get(name):
            raise UnsupportedError(f"its {name} are strings, which are not supported")


@converts("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(node: Node) -> Value:
    _refuse_strings(node, "cats_strings")
    categories = tensor.constant(node["cats_int64s"], I64)
    is_hot = arith.equal(nn.unsqueeze(arith.cast(node.x, I64), axes=[-1]), categories)
    if not node.get("zeros", 1):
        nn.require_all(nn.reduce(is_hot, combine="max", axes=[-1]), "a value is not one of the categories")
    return arith.cast(is_hot, F32)


def _listed(node: Node, role: str) -> Array:
    for suffix, dtype in (("tensor", None), ("floats", F32), ("int64s", I64)):
        if f"{role}_{suffix}" in node.attributes:
            return np.ravel(np.array(node[f"{role}_{suffix}"], dtype))
    raise UnsupportedError(f"its {role} are strings, which are not supported")


@converts("ai.onnx.ml.LabelEncoder")
def label_encoder(node: Node) -> Value:
    keys, values = _listed(node, "keys"), _listed(node, "values")
    check(len(keys) == len(values) > 0, f"it has {len(keys)} keys and {len(values)} values")
    check(keys.dtype == node.x.dtype, f"its keys are {keys.dtype}, but its input is {node.x.type}")
    defaults = {"f": node.get("default_float", -0.0), "i": node.get("default_int64", -1)}
    default = np.array(node.get("default_tensor", defaults[values.dtype.kind]), values.dtype).reshape(())
    keys, lasts = np.unique(keys[::-1], return_index=True)  # of equal keys, the last counts
    values = values[::-1][lasts]
    result = tensor.constant(default)
    if np.isnan(keys[-1]):
        result = arith.where(nn.is_nan(node.x), tensor.constant(values[-1]), result)
        keys = keys[:-1]
    sorted_keys = tensor.constant(keys)
    places = nn.search_sorted(sorted_keys, node.x)
    is_found = arith.equal(tensor.gather(sorted_keys, places, axes=[None]), node.x) & (places < len(keys))
    return arith.where(is_found, tensor.gather(tensor.constant(values), places, axes=[None]), result)


@converts("ai.onnx.ml.ZipMap")
def zip_map(node: Node) -> Value:
    """A list of maps from labels to scores stays the matrix of scores, with a column for each label."""
    labels = [*node.get("classlabels_int64s", ()), *node.get("classlabels_strings", ())]
    return tensor.conform(node.x, (*node.x.shape[:-1], len(labels)), "there are {} scores for {} labels")
