"""What a converter is given, and the table of converters.

The two formats keep one thing in different places: PIR at an operand position, and a legacy op in a slot,
in a slot for a list of tensors, or in an attribute. A converter names every place that it could be in, in
order of precedence, as in `op.sizes(1, "ShapeTensor", "Shape", "shape")`.
"""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepwell.dialects import arith, nn, shapes, tensor
from stepwell.dialects.define import check
from stepwell.errors import ModelError, quoted
from stepwell.frontends import stated
from stepwell.frontends.converters import Converter, ConverterTable
from stepwell.frontends.lists import TensorList
from stepwell.frontends.paddle.program import Block, Key, Node, Program, as_dtype
from stepwell.frontends.stated import Stated
from stepwell.ir import Array, Dim, DType, Value
from stepwell.ir.types import I64, is_integer, value_range

Item = Value | TensorList
"""What a variable holds."""

Scope = ChainMap[str, Item]
Results = Value | Sequence[Value | None] | None

_MAIN_RESULTS = ("Out", "Y", "Output", "Result", "out")
_NEWEST_VERSIONS = {
    **dict.fromkeys(("allclose", "conv2d_transpose", "distribute_fpn_proposals", "fill_constant", "roll"), 2),
    **dict.fromkeys(("generate_proposals", "roi_pool", "moving_average_abs_max_scale"), 2),
    **{"fake_channel_wise_dequantize_max_abs": 2, "roi_align": 3, "set_value": 4},
}
"""The legacy ops that have gone past version 1, as of Paddle 3.3."""

_result_slots: dict[str, Sequence[str]] = {}


@dataclass(frozen=True)
class PaddleOp:
    node: Node
    scope: Scope
    program: Program
    slots: Stated[Key, list[str]]
    attributes: Stated[Key, Any]
    version: Stated[int, int]

    @staticmethod
    def of(node: Node, scope: Scope, program: Program) -> PaddleOp:
        given: dict[Key, Any] = dict(node.attributes.items())
        # Legacy ops list every switch of every back end. The format is closed, and all those default to off.
        unread = {key for key, value in given.items() if value or program.legacy_version is None}
        version = stated.version(program.op_versions.get(node.kind, 0), _NEWEST_VERSIONS.get(node.kind, 1))
        return PaddleOp(
            node, scope, program, Stated("input", node.inputs), Stated("attribute", given, unread), version
        )

    @property
    def stated(self) -> Sequence[Stated[Any, Any]]:
        return self.version, self.attributes, self.slots

    @property
    def kind(self) -> str:
        return self.node.kind

    @property
    def is_legacy(self) -> bool:
        return self.program.legacy_version is not None

    @property
    def is_before_paddle_3(self) -> bool:
        return self.is_legacy and (self.program.legacy_version or 0) < 3000000

    @property
    def is_first_version(self) -> bool:
        """Whether this is a legacy op that has a successor, named with `_v2`, which PIR's op follows."""
        return self.is_legacy and not self.kind.endswith("_v2")

    @property
    def x(self) -> Value:
        return self.input(0, "x", "Input", "X")

    @property
    def y(self) -> Value:
        return self.input(1, "Y")

    @property
    def channels_last(self) -> bool:
        return self.text("data_format", "data_layout", default="NCHW").endswith("C")

    @property
    def spatial_axes(self) -> range:
        return range(1, self.x.rank - 1) if self.channels_last else range(2, self.x.rank)

    @property
    def spatial_sizes(self) -> list[Dim]:
        return [self.x.shape[axis] for axis in self.spatial_axes]

    def waive(self, *keys: Key) -> None:
        """Declare that whatever is in these places makes no difference to this op."""
        self.slots.waive(*keys)
        self.attributes.waive(*keys)

    def names(self, *keys: Key) -> list[str]:
        """The variables in the first of these operands that is given. It overrules the other places."""
        self.waive(*keys)
        return next((self.node.inputs[key] for key in keys if key in self.node.inputs), [])

    def read(self, name: str) -> Item:
        if name not in self.scope:
            raise ModelError(f"it reads {quoted(name)}, which has no value")
        return self.scope[name]

    def item(self, *keys: Key) -> Item:
        check(names := self.names(*keys), f"its input {keys[-1]} is missing")
        return self.read(names[0])

    def inputs(self, *keys: Key) -> list[Value]:
        items = list(map(self.read, self.names(*keys)))
        values = [item for item in items if isinstance(item, Value)]
        check(len(values) == len(items), "it is given a list where a tensor is needed")
        return values

    def optional(self, *keys: Key) -> Value | None:
        return next(iter(self.inputs(*keys)), None)

    def input(self, *keys: Key) -> Value:
        check(values := self.inputs(*keys), f"its input {keys[-1]} is missing")
        return values[0]

    def attribute(self, *keys: Key, default: Any = None) -> Any:
        self.attributes.waive(*keys)
        for key in keys:
            if key in self.attributes:
                return self.attributes[key]
        check(default is not None, f"its attribute {keys[-1]} is missing")
        return default

    def _listed(self, keys: Sequence[Key], default: Any) -> list[Any]:
        found = self.attribute(*keys, default=default)
        return list(found) if isinstance(found, list | tuple) else [found]

    def sizes(self, *keys: Key, default: Dim | Sequence[Dim] | None = None) -> list[Dim]:
        """Integers that may be known only at run time."""
        if values := self.inputs(*keys):
            return [size for value in values for size in shapes.dims_of(value)]
        return list(map(operator.index, self._listed(keys, default)))

    def size(self, *keys: Key, default: int | None = None) -> Dim:
        (size,) = self.sizes(*keys, default=default)
        return size

    def _static(self, keys: Sequence[Key], default: Any) -> list[Any]:
        if values := self.inputs(*keys):
            return [n for v in values for n in shapes.static(v, f"its {keys[-1]}").reshape(-1).tolist()]
        return self._listed(keys, default)

    def integers(self, *keys: Key, default: int | Sequence[int] | None = None) -> list[int]:
        """Integers that must be known when compiling, such as axes."""
        return list(map(int, self._static(keys, default)))

    def integer(self, *keys: Key, default: int | None = None) -> int:
        (integer,) = self.integers(*keys, default=default)
        return integer

    def numbers(self, *keys: Key, default: float | Sequence[float] | None = None) -> list[float]:
        return list(map(float, self._static(keys, default)))

    def number(self, *keys: Key, default: float | None = None) -> float:
        (number,) = self.numbers(*keys, default=default)
        return number

    def flag(self, *keys: str, default: bool = False) -> bool:
        return bool(self.attribute(*keys, default=default))

    def text(self, *keys: str, default: str | None = None) -> str:
        return str(self.attribute(*keys, default=default))

    def choice(self, key: str, meanings: dict[str, Any], default: str | None = None) -> Any:
        """What an attribute that names one of several things means."""
        written = self.text(key, default=default)
        check(written in meanings, f"its {key} is {quoted(written)}, not one of {', '.join(meanings)}")
        return meanings[written]

    def scalar(self, dtype: DType, *keys: Key, default: float | None = None) -> Value:
        """One number, which may be known only at run time, converted to a dtype."""
        value = self.optional(*keys)
        if value is not None and value.constant is None:
            return arith.cast(nn.reshape(value, shape=()), dtype)
        return tensor.constant(as_array(self._static(keys, default), dtype).reshape(()))

    def dtype(self, *keys: str, default: DType | None = None) -> DType:
        written = self.attribute(*keys, default=-1)
        is_unset = written == -1 or str(written).startswith("Undefined")
        return default if is_unset and default is not None else as_dtype(written)

    @property
    def results(self) -> list[str | None]:
        """The variables that the converter's results go to, in order."""
        return results_of(self.node, self.program)

    def assign(self, *items: Item | None) -> None:
        """Set the results. Only converters whose results may be lists need to call this themselves."""
        for name, item in zip(self.results, items, strict=False):
            if name is not None and item is not None:
                if name in self.program.one_element_vectors and isinstance(item, Value) and item.rank == 0:
                    item = nn.unsqueeze(item, axes=[0])
                self.scope[name] = item


def results_of(node: Node, program: Program) -> list[str | None]:
    """The variables that an op assigns. A legacy one also lists some that it writes only in training."""
    if program.legacy_version is None:
        return [name for names in node.outputs.values() for name in names]
    slots = _result_slots.get(node.kind) or [slot for slot in _MAIN_RESULTS if slot in node.outputs][:1]
    return [name for slot in slots for name in node.outputs.get(slot, [None])]


def as_array(numbers: Sequence[float], dtype: DType) -> Array:
    """Numbers from attributes in a dtype."""
    if is_integer(dtype):
        # Narrow integers wrap. The others saturate: PIR writes them as doubles, which may round out of range.
        low, high = value_range(dtype if dtype.itemsize >= 4 else I64)
        return np.array([int(min(max(number, low), high)) for number in numbers], I64).astype(dtype)
    with np.errstate(over="ignore"):
        return np.array(list(map(float, numbers))).astype(dtype)


CONVERTERS: ConverterTable[PaddleOp] = ConverterTable("paddle")
_Decorator = Callable[[Converter[PaddleOp]], Converter[PaddleOp]]


def converts(*kinds: str, results: Sequence[str] = ()) -> _Decorator:
    """Register a converter under an op's PIR and legacy names.

    It returns results in PIR's order. Where there are several, `results` gives their legacy slots.
    """
    _result_slots.update(dict.fromkeys(kinds, results))
    return CONVERTERS.converts(*kinds)


def convert_block(block: Block, scope: Scope, program: Program) -> None:
    """Build a block's ops, assigning their results in `scope`."""
    for node in block.nodes:
        op = PaddleOp.of(node, scope, program)
        results = CONVERTERS.convert(node.name, node.kind, op, op.stated)
        with CONVERTERS.at_node(node.name, node.kind):
            op.assign(*results)
