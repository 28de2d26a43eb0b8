"""How converters are declared and called.

A converter is a function with the parameters of its op's schema, by their names and with their defaults,
except that `self` and `input` are `x`. A call with an argument that the function lacks is not converted by
it, so nothing that a program says is passed over. If its first parameter is `node`, that is a `Node`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from stepwell.dialects import nn
from stepwell.dialects.define import normalize_axes, normalize_axis
from stepwell.errors import UnsupportedError, quoted
from stepwell.frontends.converters import ConverterTable
from stepwell.frontends.torch.complex_parts import real_calls
from stepwell.frontends.torch.program import Call, Declared, Variable, leaves
from stepwell.frontends.torch.scalars import Scalar, as_tensor
from stepwell.ir import Dim, DType, Value
from stepwell.ir.types import F32, is_half

F = TypeVar("F", bound=Callable[..., Any])
Test = Callable[[Call], bool]

NO_EFFECT_ON_VALUES = frozenset(
    {
        *("layout", "device", "pin_memory", "memory_format", "non_blocking", "requires_grad", "implicit"),
        *("cudnn_enable", "cudnn_enabled", "benchmark", "deterministic", "allow_tf32"),
        *("sparse", "sparse_grad", "scale_grad_by_freq"),
    }
)
"""Arguments about where tensors lie, which kernel runs, and gradients."""

_RENAMED = {"self": "x", "input": "x", "from": "from_"}
_FIXED_TYPES = {"int", "float", "bool", "Sequence[int]", "Sequence[float]"}


def parameter_name(argument: str) -> str:
    return _RENAMED.get(argument, argument)


@dataclass
class Node:
    """A call, with values in place of its variables."""

    stated: ClassVar[tuple[()]] = ()
    """Nothing can be left unread, since a converter's signature has to name every argument."""

    call: Call
    positional: Sequence[Any]
    named: Mapping[str, Any]
    random_key: Callable[[], Value]
    """Gives the key for a new draw."""
    copies_a_view: bool = False
    """Set where PyTorch gives a view, and the converter cannot. Neither tensor may then be written."""
    writes: dict[str, Value] = field(default_factory=dict)
    """New values for arguments that the op writes, beside the first one of an op in place."""

    @property
    def result(self) -> Declared:
        """What tracing found for the first result. That settles PyTorch's promotion of types."""
        first = self.call.results[0]
        assert first is not None and first.tensor is not None
        return first.tensor

    @property
    def dtype(self) -> DType:
        return self.result.dtype

    def operand(self, x: Scalar) -> Value:
        """x in the dtype that the result is computed in, which for 16-bit floats is float32."""
        return as_tensor(x, F32 if is_half(self.dtype) else self.dtype)


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    signature: inspect.Signature
    when: Test | None

    def _arguments(self, node: Any, positional: Sequence[Any], named: Mapping[str, Any]) -> Any:
        named = {parameter_name(k): v for k, v in named.items() if k not in NO_EFFECT_ON_VALUES}
        return [node, *positional] if "node" in self.signature.parameters else positional, named

    def objection(self, call: Call) -> str | None:
        """Why it cannot convert a call, if so."""
        positional, named = self._arguments(None, call.positional, without_out(call.named))
        if unread := [name for name in named if name not in self.signature.parameters]:
            return f"with the argument {quoted(unread[0])[1:-1]}"
        try:
            self.signature.bind(*positional, **named)
        except TypeError:
            return f"in the form {quoted(call.overload)[1:-1]}"
        return None if self.when is None or self.when(call) else "with these arguments"

    def __call__(self, node: Node) -> Any:
        positional, named = self._arguments(node, node.positional, node.named)
        for name, argument in named.items():
            if str(self.signature.parameters[name].annotation).removesuffix(" | None") in _FIXED_TYPES:
                if not all(isinstance(leaf, int | float | None) for leaf in leaves(argument)):
                    raise UnsupportedError(f"its {name} must be a number that is known when compiling")
        return self.function(*positional, **named)


@dataclass(frozen=True)
class Viewing:
    """How an op's results share the memory of its first tensor."""

    is_reshape: bool
    when: Test | None


CONVERTERS: ConverterTable[Node] = ConverterTable("torch")
VIEWS: dict[str, Viewing] = {}


def _qualified(kind: str) -> str:
    return kind if "." in kind else f"aten.{kind}"


def converts(*kinds: str, when: Test | None = None) -> Callable[[F], F]:
    """Register a function for these ops, in place or not. A bare name is ATen's.

    Results are cast to the dtypes that tracing found. Calls that fail `when` are left to decompositions.
    """

    def add(function: F) -> F:
        CONVERTERS.converts(*map(_qualified, kinds))(Converter(function, inspect.signature(function), when))
        return function

    return add


def views(*kinds: str, is_reshape: bool = False, only_if: Test | None = None) -> Callable[[F], F]:
    """`converts`, for ops whose results share memory with their first tensor, always or `only_if`."""

    def add(function: F) -> F:
        VIEWS.update(dict.fromkeys(map(_qualified, kinds), Viewing(is_reshape, only_if)))
        return converts(*kinds)(function)

    return add


def without_out(named: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments but for a tensor that is given to hold the result."""
    return {name: argument for name, argument in named.items() if name != "out"}


def objection(call: Call) -> str | None:
    """Why no converter takes a call: "" if its op has none at all. None if one does."""
    for real in real_calls(call) if call.named else [call]:
        converter = CONVERTERS.converters.get(real.functional_kind)
        if converter is None:
            return "" if real is call else "on complex numbers"
        if isinstance(converter, Converter) and (found := converter.objection(real)):
            return found
    return None


def declared(variable: Any) -> Declared:
    assert isinstance(variable, Variable) and variable.tensor is not None
    return variable.tensor


def at_least_vector(x: Value) -> Value:
    """PyTorch lets a tensor of rank 0 stand for a vector of one, wherever an op takes an axis."""
    return x if x.rank else nn.reshape(x, shape=[1])


def axis_of(x: Value, dim: int) -> int:
    return normalize_axis(dim, max(x.rank, 1))


def axes_of(x: Value, dim: int | Sequence[int] | None) -> tuple[int, ...]:
    """The axes that a reduction names. None and an empty list stand for all."""
    listed = [dim] if isinstance(dim, int) else dim
    return normalize_axes(listed if listed and x.rank else None, x.rank)


def per_axis(values: Sequence[Dim] | Dim, count: int) -> list[Any]:
    """A list such as a stride, of which one element serves every axis."""
    listed = list(values) if isinstance(values, Sequence) else [values]
    return listed * count if len(listed) == 1 else listed
