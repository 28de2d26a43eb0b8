"""An operator as its converter sees it, and the two ways to register one.

A converter registered with `converts` works on stored values, which suits ops that only move them. One
registered with `computes` is written for floats, and serves quantised tensors and fused activations too.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stepwell.dialects import arith, nn, shapes, tensor
from stepwell.dialects.define import check
from stepwell.errors import UnsupportedError
from stepwell.frontends import idioms, stated
from stepwell.frontends.converters import ConverterTable
from stepwell.frontends.stated import Operands, Stated
from stepwell.frontends.tflite import weights
from stepwell.frontends.tflite.model import Operator, Tensor
from stepwell.frontends.tflite.versions import NEWEST_VERSIONS
from stepwell.ir import Dim, Value
from stepwell.ir.types import F32, I8, is_float, value_range

if TYPE_CHECKING:
    from stepwell.frontends.tflite.importer import Importer

NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
_ACTIVATION_RANGES = {NONE: (None, None), RELU: (0, None), RELU_N1_TO_1: (-1, 1), RELU6: (0, 6)}


@dataclasses.dataclass(frozen=True)
class Node:
    operator: Operator
    operands: Operands[Value | None]
    importer: Importer
    options: Stated[str, Any]
    version: Stated[int, int]

    @staticmethod
    def of(operator: Operator, operands: Sequence[Value | None], importer: Importer) -> Node:
        # An option that is zero is one that the file has left out.
        given = {name for name, value in operator.options.items() if np.any(value)}
        newest = NEWEST_VERSIONS.get(operator.kind, 1)
        options = Stated("option", operator.options, given)
        return Node(operator, Operands(operands), importer, options, stated.version(operator.version, newest))

    @property
    def stated(self) -> Sequence[Stated[Any, Any]]:
        return self.version, self.options, self.operands.stated

    @property
    def kind(self) -> str:
        return self.operator.kind

    @property
    def inputs(self) -> list[Value]:
        return [self.input(position) for position in range(len(self.operands))]

    @property
    def output(self) -> Tensor:
        """The first output as the file declares it."""
        check(self.operator.outputs, "it has no output")
        return self.operator.outputs[0]

    @property
    def activation(self) -> int:
        return int(self.option("FusedActivationFunction"))

    @property
    def padding(self) -> str:
        return "valid" if self.option("Padding") else "same_upper"

    def option(self, name: str) -> Any:
        """As in LiteRT, every option is zero where the file has none."""
        return self.options.get(name, 0)

    def has(self, position: int) -> bool:
        return position < len(self.operands) and self.operands[position] is not None

    def input(self, position: int) -> Value:
        check(self.has(position), f"input {position} is missing")
        value = self.operands[position]
        assert value is not None
        return value

    def declared(self, position: int) -> Tensor:
        """An input as the file declares it."""
        check(self.has(position), f"input {position} is missing")
        declared = self.operator.inputs[position]
        assert declared is not None
        return declared

    def real(self, position: int) -> Value:
        return real(self.input(position), self.declared(position))

    def weights(self, position: int) -> Value:
        return real_weights(self.input(position), self.declared(position))

    def dims(self, position: int) -> list[Dim]:
        return shapes.dims_of(self.input(position))

    def dim(self, position: int) -> Dim:
        return shapes.dim_of(self.input(position))

    def axes(self, position: int) -> list[int]:
        return shapes.static_ints(self.input(position), "an axis")

    def axis(self, position: int) -> int:
        axes = self.axes(position)
        check(len(axes) == 1, f"expected one axis, found {len(axes)}")
        return axes[0]


CONVERTERS: ConverterTable[Node] = ConverterTable("tflite")
converts = CONVERTERS.converts

RealConverter = Callable[[Node], Value]


def computes(*kinds: str) -> Callable[[RealConverter], RealConverter]:
    """Register a converter that is given real values. Its result is activated, then stored."""

    def add(converter: RealConverter) -> RealConverter:
        @converts(*kinds)
        def convert(node: Node) -> Value:
            # Wider integers are sizes and indices, whatever scale an old converter left on them.
            operands = [
                node.real(position) if value is not None and value.dtype.itemsize <= 2 else value
                for position, value in enumerate(node.operands)
            ]
            in_reals = dataclasses.replace(node, operands=Operands(operands))
            result = converter(in_reals)
            CONVERTERS.require_read(node.kind, [in_reals.operands.stated])
            return stored(activated(result, node.activation), node.output)

        return converter

    return add


def grid_of(declared: Tensor) -> tuple[Value, Value]:
    scale, zero_point = declared.grid()
    return tensor.constant(scale), tensor.constant(zero_point)


def real(x: Value, declared: Tensor, rows_of: Callable[[Value], Value] = lambda table: table) -> Value:
    """The numbers that a tensor's stored values stand for, in all its rows or in those that are picked."""
    if declared.quantization is None:
        return nn.widened(rows_of(x))
    if (blocks := declared.quantization.blocks) is None:
        return nn.dequantize(*(rows_of(v) if v.rank == x.rank else v for v in (x, *grid_of(declared))))
    rows = rows_of(x)

    def spread(parameter: Tensor) -> Value:
        table = nn.reshape(tensor.constant(weights.contents(parameter)), shape=[*x.shape[:-1], -1])
        return idioms.by_blocks(nn.widened(rows_of(table)), rows.shape, -1, blocks.size)

    if blocks.zero_points is None:
        return nn.dequantize(rows, spread(blocks.scales))
    return (arith.cast(rows, F32) - arith.cast(spread(blocks.zero_points), F32)) * spread(blocks.scales)


def real_weights(
    x: Value, declared: Tensor, rows_of: Callable[[Value], Value] = lambda table: table
) -> Value:
    """`real`, for the weights of a float layer. Early converters labelled symmetric int8 ones as uint8."""
    found = declared.quantization
    if found and found.is_affine and declared.type == "UINT8" and not found.zero_points.any():
        return real(arith.bitcast(x, I8), dataclasses.replace(declared, type="INT8"), rows_of)
    return real(x, declared, rows_of)


def stored(x: Value, declared: Tensor) -> Value:
    """Real numbers in the form that a tensor holds them."""
    if is_float(x.dtype) and declared.quantization:
        low, high = declared.packed_range or (None, None)
        return nn.quantize(x, *grid_of(declared), dtype=declared.dtype, low=low, high=high)
    return arith.cast(x, declared.dtype) if is_float(x.dtype) and is_float(declared.dtype) else x


def activated(x: Value, activation: int) -> Value:
    if activation == RELU:
        return nn.relu(x)
    return arith.tanh(x) if activation == TANH else clipped(x, *_activation_range(activation))


def clipped(x: Value, low: float | None, high: float | None) -> Value:
    bounds = [None if bound is None else arith.scalar(bound, x.dtype) for bound in (low, high)]
    return x if low is None and high is None else nn.clip(x, *bounds)


def _activation_range(activation: int) -> tuple[int | None, int | None]:
    if activation not in _ACTIVATION_RANGES:
        raise UnsupportedError(f"fused activation {activation} is not supported here")
    return _ACTIVATION_RANGES[activation]


def stored_range(activation: int, declared: Tensor) -> tuple[int | None, int | None]:
    """The least and greatest stored values that a fused activation lets through."""
    grid = declared.scale_and_zero_point()
    check(grid, "the output needs one scale and zero point")
    assert grid is not None
    scale, zero_point = grid
    least, most = value_range(declared.dtype)
    low, high = (
        None if bound is None else int(min(max(zero_point + round(bound / scale), least), most))
        for bound in _activation_range(activation)
    )
    return low, high
