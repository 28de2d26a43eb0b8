"""What a `.tflite` file holds, as plain records. Indices into other lists have been checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepwell.dialects.define import check
from stepwell.errors import UnsupportedError, quoted
from stepwell.ir import Array, DType
from stepwell.ir.types import dtype_named, value_range

_DTYPES = {
    **{"FLOAT16": "f16", "BFLOAT16": "bf16", "FLOAT32": "f32", "FLOAT64": "f64", "BOOL": "bool"},
    **{"INT2": "i8", "INT4": "i8", "INT8": "i8", "INT16": "i16", "INT32": "i32", "INT64": "i64"},
    **{"UINT4": "u8", "UINT8": "u8", "UINT16": "u16", "UINT32": "u32", "UINT64": "u64"},
    "COMPLEX64": "u64",  # the bits of both parts, so that ops which only move values need not know
    "RESOURCE": "i32",  # the number of a variable
}

_PACKED_RANGES = {"INT2": (-2, 1), "INT4": (-8, 7), "UINT4": (0, 15)}


@dataclass(frozen=True, eq=False, slots=True)
class Quantization:
    """real value = scale * (stored value - zero point), with one pair or one for each position on `axis`."""

    scales: Array
    zero_points: Array
    axis: int
    is_affine: bool
    """False for the block-wise and custom schemes."""
    blocks: Blocks | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Blocks:
    """A scale, and perhaps a zero point, for each `size` values along the last axis."""

    size: int
    scales: Tensor
    zero_points: Tensor | None


@dataclass(frozen=True, eq=False, slots=True)
class SparseAxis:
    """One level of a sparse tensor: all of `size` positions, or for each parent a run of `indices`."""

    size: int
    segments: Array | None
    indices: Array | None


@dataclass(frozen=True, eq=False, slots=True)
class Sparsity:
    order: Sequence[int]
    """The axis that each level walks. Those past the tensor's rank lie inside a block."""
    blocked: Sequence[int]
    """The tensor's axis that each axis of a block divides."""
    levels: Sequence[SparseAxis]


@dataclass(frozen=True, eq=False, slots=True)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]
    """The sizes that the file was made with."""
    signature: tuple[int, ...]
    """The sizes with -1 for each that may change."""
    states_rank: bool
    quantization: Quantization | None
    sparsity: Sparsity | None
    is_variable: bool
    data: Array | None
    """The bytes of a constant."""

    @property
    def dtype(self) -> DType:
        if self.type not in _DTYPES:
            raise UnsupportedError(f"tensor {quoted(self.name)} holds {self.type}, which is not supported")
        return dtype_named(_DTYPES[self.type])

    @property
    def packed_range(self) -> tuple[int, int] | None:
        """The least and greatest values, if the file packs several into a byte. Here each has its own."""
        return _PACKED_RANGES.get(self.type)

    def grid(self) -> tuple[Array, Array]:
        """The scale and zero point, shaped to broadcast against the tensor."""
        found, name = self.quantization, quoted(self.name)
        check(found, f"tensor {name} has no scale and zero point")
        assert found is not None
        if not found.is_affine:
            raise UnsupportedError(f"tensor {name} has a form of quantisation that is not supported here")
        scales, zero_points = found.scales, found.zero_points
        check(np.isfinite(scales).all() and scales.min() >= 0, f"tensor {name} has an impossible scale")
        least, most = value_range(self.dtype)
        check(
            np.all((zero_points >= least) & (zero_points <= most)),
            f"the zero point of tensor {name} is not a value of {self.dtype}",
        )
        # Old converters gave a depthwise layer's bias the axis of its weights.
        axis = found.axis if len(self.shape) > 1 else 0
        sizes = (1, *self.shape[axis : axis + 1]) if axis >= 0 else (1,)
        check(
            scales.size in sizes and zero_points.size in sizes,
            f"tensor {name} has {scales.size} scales and {zero_points.size} zero points for axis {axis}",
        )

        def shaped(values: Array) -> Array:
            if np.all(values == values[0]):
                return np.array(values[0])
            return values.reshape(-1, *[1] * len(self.shape[axis + 1 :]))

        return shaped(scales), shaped(zero_points).astype(self.dtype)

    def scale_and_zero_point(self) -> tuple[float, int] | None:
        """The one pair of a tensor that is quantised as a whole."""
        if self.quantization is None:
            return None
        scale, zero_point = self.grid()
        return None if scale.ndim or zero_point.ndim else (float(scale), int(zero_point))


@dataclass(frozen=True, eq=False, slots=True)
class Operator:
    name: str
    """Operators have no names of their own, so this is that of the first output."""
    kind: str
    version: int
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    intermediates: Sequence[Tensor]
    options: Mapping[str, Any]
    """By the names that the schema package gives them, such as "StrideW". Newer ones are only True."""
    custom_options: Array

    @property
    def callees(self) -> list[int]:
        return [value for key, value in self.options.items() if key.endswith("SubgraphIndex")]


@dataclass(frozen=True, eq=False, slots=True)
class Subgraph:
    name: str
    tensors: Sequence[Tensor]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    operators: Sequence[Operator]
    """In the order in which they run."""


@dataclass(frozen=True, eq=False, slots=True)
class Signature:
    subgraph: Subgraph
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]


@dataclass(frozen=True, eq=False, slots=True)
class Model:
    subgraphs: Sequence[Subgraph]
    signatures: Mapping[str, Signature]
    metadata: Mapping[str, str]
