"""How an op is written in text, as a Python signature tells it, and what is wrong with other text."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from stepwell.errors import did_you_mean, quoted
from stepwell.ir.attributes import Blob
from stepwell.ir.dims.polynomial import Expr

ABSENT = "absent"
"""The attribute that lists the positions of operands which are left out before others."""

SIGNATURES: dict[str, Callable[..., None]] = {}
"""Stand-ins for the functions of ops whose own signatures do not show how they are written."""

_NOUNS: dict[Any, str] = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    Expr: "a dim",
    Blob: "a constant such as dense<f32[]>[1.0]",
    np.dtype: "an element type",
    Sequence: "a list",
    tuple: "a list",
    types.NoneType: "none",
}


class Form:
    """Positional parameters are operands, or regions if so annotated. Keyword-only ones are attributes."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        function = SIGNATURES.get(name, function)
        self.name = name
        self.function = inspect.unwrap(function)
        self.operands: list[inspect.Parameter] = []
        self.regions: list[str] = []
        self.attributes: dict[str, inspect.Parameter] = {}
        self.has_other_attributes = False
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                self.has_other_attributes = True
            elif parameter.kind is parameter.KEYWORD_ONLY:
                self.attributes[parameter.name] = parameter
            elif parameter.annotation == "Region":
                self.regions.append(parameter.name)
            else:
                self.operands.append(parameter)

    @property
    def is_variadic(self) -> bool:
        return any(operand.kind is operand.VAR_POSITIONAL for operand in self.operands)

    def fault_in_attributes(self, given: Mapping[str, Any]) -> str | None:
        for key in given:
            if key not in self.attributes and key != ABSENT and not self.has_other_attributes:
                hint = (
                    did_you_mean(key, self.attributes) or f"; it has {', '.join(self.attributes) or 'none'}"
                )
                return f"{self.name} has no attribute {quoted(key)}{hint}"
        for key, parameter in self.attributes.items():
            if key not in given and parameter.default is parameter.empty:
                return f"{self.name} needs the attribute {key}{_perhaps_misspelt(key, given)}"
            # Anything at all would pass for true.
            if isinstance(parameter.default, bool) and isinstance(given.get(key), str | Expr):
                return f"the attribute {key} of {self.name} must be true or false"
        return None

    def fault_in_counts(self, operands: int, regions: int) -> str | None:
        single = [operand for operand in self.operands if operand.kind is not operand.VAR_POSITIONAL]
        least = sum(operand.default is operand.empty for operand in single)
        if operands < least or (operands > len(single) and not self.is_variadic):
            wanted = f"at least {least}" if self.is_variadic else _span(least, len(single))
            names = ", ".join(operand.name for operand in self.operands)
            noun = "operand" if wanted.split()[-1] == "1" else "operands"
            return f"{self.name} takes {wanted} {noun}{f' ({names})' if names else ''}, not {operands}"
        if regions != len(self.regions):
            noun = "region" if len(self.regions) == 1 else "regions"
            return f"{self.name} takes {len(self.regions)} {noun}, not {regions}"
        return None

    def fault_in_values(self, given: Mapping[str, Any]) -> str | None:
        """Why an op's type rule may have failed: an attribute that is not as it is annotated."""
        for key, parameter in self.attributes.items():
            hint = self._hint_of(parameter)
            if key in given and not _fits(given[key], hint):
                return f"the attribute {key} of {self.name} must be {_described(hint)}"
        return None

    def _hint_of(self, parameter: inspect.Parameter) -> Any:
        holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
        try:
            return typing.get_type_hints(holder, self.function.__globals__)["hint"]
        except (NameError, TypeError):  # a user's annotation may be anything
            return Any


def _span(least: int, most: int) -> str:
    return str(least) if least == most else f"{least} to {most}"


def _perhaps_misspelt(key: str, given: Mapping[str, Any]) -> str:
    return next((f", not {quoted(other)}" for other in given if did_you_mean(other, [key])), "")


def _options(hint: Any) -> tuple[Any, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def _fits(value: Any, hint: Any) -> bool:
    def fits_option(option: Any) -> bool:
        kind = typing.get_origin(option) or option
        if kind not in _NOUNS:
            return True
        if kind is Sequence:
            (item,) = typing.get_args(option) or (Any,)
            return isinstance(value, tuple) and all(_fits(each, item) for each in value)
        return isinstance(value, int | float if kind in (float, bool) else kind)

    return any(map(fits_option, _options(hint)))


def _described(hint: Any) -> str:
    def of_option(option: Any) -> str:
        kind = typing.get_origin(option) or option
        if kind is Sequence and typing.get_args(option):
            return f"a list, of which each item is {_described(typing.get_args(option)[0])}"
        return _NOUNS.get(kind, "something else")

    return " or ".join(sorted(dict.fromkeys(map(of_option, _options(hint))), key=lambda noun: "list" in noun))
