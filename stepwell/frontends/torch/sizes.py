"""Tying a program's symbols to dims, and holding tensors to the shapes that tracing found for them."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence

from stepwell.dialects import flow, shapes, tensor
from stepwell.errors import UnsupportedError, quoted
from stepwell.frontends.torch import formulas, scalars
from stepwell.frontends.torch.program import Declared, Guard, Size
from stepwell.frontends.torch.scalars import Scalar
from stepwell.ir import Dim, Expr, Value, dims
from stepwell.ir.dims.polynomial import Kind

_UNSOLVED = dims.symbol("unsolved", Kind.SIGNED)
_ARGUMENT = re.compile(r"L(?:\['inputs'\])?\['(\w+)'\]")


class Sizes:
    """The symbols of one graph. Each takes its value from the first size that is declared with it.

    PyTorch simplifies a formula by the ranges of its symbols, so what it declares is often plainer than what
    a converter finds. Spelling sizes its way keeps equal sizes alike, and checks what it assumed.
    """

    def __init__(self) -> None:
        self._known: dict[str, Dim] = {}

    def dim(self, declared: Size, found: Dim) -> Dim:
        """The declared size. Whatever is still unknown in it is chosen to make it equal `found`."""
        if isinstance(declared, int):
            return declared
        key = formulas.symbol_in(declared.text) or declared.text
        if key not in self._known:
            self._known[key] = self._solved(declared.text, found)
        return self._known[key]

    def _solved(self, text: str, found: Dim) -> Dim:
        try:
            return scalars.as_int(formulas.evaluate(text, self._known))
        except formulas.Unknown as unknown:
            symbol = unknown.symbol
        with contextlib.suppress(formulas.Unknown):
            line = formulas.evaluate(text, {**self._known, symbol: _UNSOLVED}) if symbol else None
            if symbol and isinstance(line, Expr) and (slope := dims.coefficient(line, _UNSOLVED)):
                offset = line - slope * _UNSOLVED
                self._known[symbol] = dims.floordiv(found - offset, slope)
                return self._known[symbol] * slope + offset
        return found

    def conform(self, x: Value, declared: Declared) -> Value:
        if x.rank != len(declared.shape):
            raise UnsupportedError(f"it gives {x.type}, but was traced with rank {len(declared.shape)}")
        wanted = map(self.dim, declared.shape, x.shape)
        shape = [a if a == b else shapes.as_size(b) for a, b in zip(x.shape, wanted, strict=True)]
        return tensor.conform(x, shape, "an axis has size {}, but the program was exported for {}")

    def require(self, guards: Sequence[Guard], inputs: Mapping[str, Scalar]) -> None:
        """Stop a run whose sizes would have taken another way through the model's Python code."""
        for guard in guards:
            self._require(guard, inputs)

    def _require(self, guard: Guard, inputs: Mapping[str, Scalar]) -> None:
        shown = {name: self._known[name] for name in re.findall(r"\w+", guard.text) if name in self._known}

        def size_of(keys: list[str], axis: int | None) -> Scalar:
            # The keywords that a function gathers in a dict are inputs by their own names.
            for name in ("_".join(keys), "_".join(keys[1:])):
                if (x := inputs.get(name)) is not None and axis is None:
                    return x
                if isinstance(x, Value) and axis is not None and 0 <= axis < x.rank:
                    return shown.setdefault(f"{name}.size()[{axis}]", x.shape[axis])
            raise formulas.Unknown

        text = as_message(_ARGUMENT.sub(r"\1", guard.text))
        try:
            holds = scalars.as_truth(formulas.evaluate(guard.text, self._known, size_of))
        except formulas.Unknown:
            if guard.is_required:
                raise UnsupportedError(f"the program assumes {text}, which cannot be checked") from None
            return
        found = " and ".join(f"{as_message(name)} is {{}}" for name in shown)
        flow.require(
            holds,
            f"the program was exported only for {text}, but {found or 'that is false'}",
            *shown.values(),
        )


def as_message(text: str) -> str:
    """Text from a model, fit to be part of a check's message."""
    return quoted(text)[1:-1].replace("{}", "{ }")


def range_guards(formula: str, least: int | None, most: int | None) -> list[Guard]:
    """PyTorch starts most ranges at 2 to simplify its reasoning, and lets sizes of 0 and 1 through."""
    bounds = [f"{formula} >= {least}"] if least is not None and least > 2 else []
    bounds += [f"{formula} <= {most}"] if most is not None and most < dims.MAX_SIZE else []
    return [Guard(text, is_required=False) for text in bounds]
