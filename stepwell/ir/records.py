"""Attributes with named, typed fields. They print as `name{field = value, ...}`."""

from __future__ import annotations

import dataclasses
import functools
import re
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from stepwell.errors import ModelError

RECORDS: dict[str, type[Record]] = {}


@dataclass(frozen=True, kw_only=True)
class Record:
    """A subclass is a frozen dataclass. Its fields are ints, bools, floats, dims, records and tuples."""

    def __init_subclass__(cls) -> None:
        RECORDS[cls.kind()] = cls

    @classmethod
    def kind(cls) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """The record with these fields, which come from text."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        for name in given.keys() - fields.keys():
            raise ModelError(f"{cls.kind()} has no field {name}; it has {', '.join(fields)}")
        for name, field in fields.items():
            if name not in given and field.default is dataclasses.MISSING:
                raise ModelError(f"{cls.kind()} needs the field {name}")
        return cls(**given)

    def __post_init__(self) -> None:
        for name, hint in _hints(self.kind()).items():
            if not _conforms(getattr(self, name), hint):
                raise ModelError(f"the field {name} of {self.kind()} cannot be {getattr(self, name)}")

    def stated_fields(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        values = {field: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {field.name: value for field, value in values.items() if value != field.default}


@functools.cache
def _hints(kind: str) -> dict[str, Any]:
    return typing.get_type_hints(RECORDS[kind])


def _conforms(value: object, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_conforms(value, option) for option in arguments)
    if origin is tuple:
        return isinstance(value, tuple) and all(_conforms(item, arguments[0]) for item in value)
    return type(value) is hint or (hint is float and type(value) is int)
