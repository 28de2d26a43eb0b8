"""Attribute values: None, bools, numbers, strings, dims, dtypes, blobs, and tuples, dicts and records."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Hashable, Mapping
from typing import Any, cast

import numpy as np

from stepwell.errors import ModelError
from stepwell.ir import dims
from stepwell.ir.dims.polynomial import Dim, Expr, Kind, Symbol
from stepwell.ir.records import Record
from stepwell.ir.types import U8, Array, TensorType

INLINE_ELEMENTS = 16
"""A blob up to this size prints in the text; a larger one prints as a name."""

_PLAIN = frozenset([int, bool, str, Expr, type(None)])
"""Most attributes have these types, and need no more looking into."""


class Blob:
    """Constant data. It is named after its contents, so that a name means the same in every dump."""

    __slots__ = ("_array", "_name", "type")

    def __init__(self, type: TensorType, array: Array | None, name: str | None = None) -> None:
        self.type, self._array, self._name = type, array, name

    @staticmethod
    def of(array: Array) -> Blob:
        return Blob(TensorType(array.dtype, array.shape), array)

    @property
    def is_loaded(self) -> bool:
        return self._array is not None

    @property
    def is_inline(self) -> bool:
        return self._array is not None and self._array.size <= INLINE_ELEMENTS

    @property
    def array(self) -> Array:
        if self._array is None:
            raise ModelError(f"the weights {self._name} ({self.type}) were not given with the IR text")
        return self._array

    @property
    def bytes(self) -> Array:
        return np.ascontiguousarray(self.array).reshape(-1).view(U8)

    @property
    def name(self) -> str:
        if self._name is None:
            self._name = hashlib.sha256(self.bytes.data).hexdigest()[:20]
        return self._name


def normalize(value: Any) -> Any:
    """Turn lists, NumPy scalars and arrays into the forms that attributes take."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, (list, tuple, range)):
        return tuple([item if type(item) in _PLAIN else normalize(item) for item in value])
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, type) and issubclass(value, np.generic):
        return np.dtype(value)
    if isinstance(value, np.ndarray):
        return Blob.of(value)
    if isinstance(value, dict):
        return {key: normalize(item) for key, item in value.items()}
    return value


def substitute(value: Any, bindings: Mapping[Symbol, Dim]) -> Any:
    if isinstance(value, Expr):
        return dims.substitute(value, bindings)
    if isinstance(value, tuple):
        return tuple([substitute(item, bindings) for item in value])
    if isinstance(value, dict):
        return {key: substitute(item, bindings) for key, item in value.items()}
    if isinstance(value, Record):
        return dataclasses.replace(value, **substitute(vars(value), bindings))
    return value


def symbols_in(value: Any) -> set[Symbol]:
    """The symbols that an attribute mentions."""
    if isinstance(value, Expr):
        return set(value.symbols)
    if isinstance(value, Record):
        value = vars(value)
    found: set[Symbol] = set()
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ():
        if type(item) is Expr:
            found |= item.symbols
        elif type(item) not in _PLAIN:
            found |= symbols_in(item)
    return found


def free_symbols(value: Any) -> set[Symbol]:
    """The sizes that an attribute mentions, leaving out positions."""
    return {symbol for symbol in symbols_in(value) if symbol.kind is not Kind.INDEX}


def fingerprint(value: Any) -> Hashable:
    """A key that is equal only for attributes that mean the same: 0.0, -0.0 and 0 all differ."""
    if type(value) in _PLAIN:
        return cast(Hashable, value)
    if isinstance(value, tuple):
        return tuple([item if type(item) in _PLAIN else fingerprint(item) for item in value])
    if isinstance(value, dict):
        return tuple(
            [(key, item if type(item) in _PLAIN else fingerprint(item)) for key, item in value.items()]
        )
    if isinstance(value, float):
        return (float, value.hex())
    if isinstance(value, np.dtype):
        return (np.dtype, value.char)
    if isinstance(value, Blob) and value.is_inline:
        return (value.type, value.array.tobytes())
    key: Hashable = value
    return key
