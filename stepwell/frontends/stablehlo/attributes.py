"""MLIR's attributes as numbers, strings, lists, dicts and arrays."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from stepwell.errors import ModelError, UnsupportedError, quoted
from stepwell.frontends.stablehlo.program import dtype_of
from stepwell.ir import Array, DType

_DIMENSION_NUMBERS = {
    "#stablehlo.conv<": stablehlo.ConvDimensionNumbers,
    "#stablehlo.dot<": stablehlo.DotDimensionNumbers,
    "#stablehlo.gather<": stablehlo.GatherDimensionNumbers,
    "#stablehlo.scatter<": stablehlo.ScatterDimensionNumbers,
}
_ENUM = re.compile(r"#\w+<\w+ (\w+)>")
_NUMBER = re.compile(r"0x[0-9A-F]+|[-+.\deE]+")
_CONSTANT = re.compile(r"value = dense(_resource)?<([^>]*)>")
_RESOURCE = re.compile(r'^ +("[^"]*"|[^\s:]+): "0x([0-9A-F]*)"', re.MULTILINE)
_ALIGNMENT_BYTES = 4
"""They come before the data of a resource."""


class AttributeReader:
    def __init__(self, module: Any) -> None:
        self.module = module

    def of(self, op: Any) -> dict[str, Any]:
        if op.name in ("stablehlo.constant", "chlo.constant"):
            with contextlib.suppress(UnsupportedError):  # its type is refused if it is used
                return {"value": self._constant(op)}
            return {}
        return {name: _plain(op.attributes[name]) for name in op.attributes}

    def _constant(self, op: Any) -> Array:
        """One element, if all are the same, and otherwise all of them."""
        dtype, shape = dtype_of(str(op.result.type.element_type)), op.result.type.shape
        if dtype.kind in "biuf" and isinstance(value := op.attributes["value"], ir.DenseElementsAttr):
            elements = np.asarray(value)
            return np.array(elements.flat[0] if value.is_splat and elements.size else elements, dtype)
        # jaxlib gives bfloat16, complex numbers and resources only as text.
        found = _CONSTANT.search(op.get_asm(print_generic_op_form=True, use_local_scope=True))
        if found is None:
            raise ModelError("a constant is neither dense nor a resource")
        is_resource, text = found.groups()
        elements = self._resource(text, dtype) if is_resource else _from_text(text, dtype)
        if elements.size not in (1, math.prod(shape)):
            raise ModelError(f"the constant {quoted(text[:80])} does not fill its shape {shape}")
        return elements.reshape(() if elements.size == 1 else shape)

    @functools.cached_property
    def _resources(self) -> dict[str, str]:
        return dict(_RESOURCE.findall(self.module.operation.get_asm().rpartition("dialect_resources")[2]))

    def _resource(self, key: str, dtype: DType) -> Array:
        if key not in self._resources:
            raise ModelError(f"the weights {quoted(key)} were left out when the program was printed")
        data = bytes.fromhex(self._resources[key])[_ALIGNMENT_BYTES:]
        return np.frombuffer(data, dtype, len(data) // dtype.itemsize)


def _from_text(text: str, dtype: DType) -> Array:
    if text.startswith('"0x'):
        return np.frombuffer(bytes.fromhex(text[3:-1]), dtype)
    part = np.finfo(dtype).dtype if dtype.kind == "c" else dtype

    def number(word: str) -> Any:
        """Infinities and NaNs are written as their bits."""
        return np.array(int(word, 16), f"u{part.itemsize}").view(part) if "x" in word else float(word)

    return np.array([number(word) for word in _NUMBER.findall(text)], part).view(dtype)


def _plain(attribute: Any) -> Any:
    match attribute:
        case ir.StringAttr():
            return attribute.value_bytes.decode(errors="replace")
        case ir.BoolAttr() | ir.IntegerAttr() | ir.FloatAttr() | ir.FlatSymbolRefAttr():
            return attribute.value
        case ir.DenseI64ArrayAttr() | ir.DenseBoolArrayAttr():
            return list(attribute)
        case ir.DenseIntElementsAttr():
            return np.asarray(attribute).tolist()
        case ir.ArrayAttr():
            return list(map(_plain, attribute))
        case ir.DictAttr():
            return {item.name: _plain(item.attr) for item in attribute}
    text = str(attribute)
    for start, kind in _DIMENSION_NUMBERS.items():
        if text.startswith(start):
            fields = [name for name, member in vars(kind).items() if isinstance(member, property)]
            return {name: getattr(kind(attribute), name) for name in fields}
    return found[1] if (found := _ENUM.fullmatch(text)) else text
