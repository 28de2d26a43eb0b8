"""An exported program as plain data, the same whether it came from a file or from PyTorch's objects."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stepwell.ir import Array, DType

TYPICAL_SIZE = 64
"""What stands for a size that depends on data, where only an example of it is needed."""


class Symbolic(NamedTuple):
    """A size that may vary: a formula of the program's symbols, and what it was while tracing."""

    text: str
    example: int


Size = int | Symbolic


def example_of(size: Size) -> int:
    return size if isinstance(size, int) else size.example


@dataclass(frozen=True)
class Declared:
    """What tracing found out about a tensor."""

    dtype: DType
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size = 0

    @property
    def layout(self) -> list[int]:
        """The example's strides, on the axes where they matter."""
        pairs = zip(self.shape, self.strides, strict=True)
        return [example_of(stride) for size, stride in pairs if size != 1]

    @property
    def memory_order(self) -> list[int]:
        """The axes, from that with the longest stride to that with the shortest."""
        return sorted(range(len(self.shape)), key=lambda axis: -example_of(self.strides[axis]))

    def is_dense(self, order: Sequence[int]) -> bool:
        """Whether the elements lie without gaps or repeats, once the axes are in this order."""
        expected = 1
        for axis in reversed(order):
            if self.shape[axis] != 1 and example_of(self.strides[axis]) != expected:
                return False
            expected *= max(example_of(self.shape[axis]), 1)
        return True

    @property
    def is_contiguous(self) -> bool:
        return self.is_dense(range(len(self.shape)))


@dataclass(frozen=True, eq=False)
class Variable:
    """A tensor, or a number that is known only as the program runs."""

    name: str
    tensor: Declared | None = None
    number: type | None = None
    """int, float or bool, unless it is a tensor."""
    size: Size | None = None
    """The formula of an int."""


@dataclass(eq=False)
class Call:
    """One op. An argument is a `Variable`, a `Subgraph`, a dtype, a plain constant, or a tuple of them."""

    name: str
    kind: str
    """Such as "aten.add_", "higher_order.cond" or "operator.mul"."""
    overload: str
    positional: tuple[Any, ...]
    """The arguments of an op that has no schema to name them."""
    named: dict[str, Any]
    results: tuple[Variable | None, ...]
    body: Subgraph | None = None
    """PyTorch's decomposition, if no converter takes the op. Its inputs stand for `variables`."""

    @property
    def arguments(self) -> tuple[Any, ...]:
        return (*self.positional, *self.named.values())

    @property
    def is_in_place(self) -> bool:
        return self.functional_kind != self.kind

    @property
    def functional_kind(self) -> str:
        """The op that gives what this one writes into its first argument."""
        if match := _IN_PLACE_OPERATOR.fullmatch(self.kind):
            return f"aten.__{match[1]}__"
        return self.kind[:-1] if _IN_PLACE.fullmatch(self.kind) else self.kind

    @property
    def variables(self) -> list[Variable]:
        return [leaf for leaf in leaves(self.arguments) if isinstance(leaf, Variable)]


_IN_PLACE = re.compile(r"(aten|complex)\.\w*[^_]_")
_IN_PLACE_OPERATOR = re.compile(r"aten\.__i(and|or|xor|lshift|rshift)__")


class Guard(NamedTuple):
    """A condition on sizes that tracing took for granted, as Python text that is never run."""

    text: str
    is_required: bool = True
    """If not, it may name sizes that the ops find later, and they then check it themselves."""


@dataclass(eq=False)
class Subgraph:
    inputs: Sequence[Variable | None]
    """None for one that tracing made a constant of."""
    calls: Sequence[Call]
    outputs: Sequence[Any]
    constants: Mapping[Variable, Array] = field(default_factory=dict)
    guards: Sequence[Guard] = ()

    def walk(self) -> Iterator[Call]:
        """The calls here and in all branches and loops, but not those of decompositions."""
        for call in self.calls:
            yield call
            for argument in call.positional:
                if isinstance(argument, Subgraph):
                    yield from argument.walk()


@dataclass(eq=False)
class Program:
    graph: Subgraph
    inputs: Mapping[str, Variable]
    """Those of the graph's inputs that the caller gives, by name."""
    weights: Mapping[Variable, Array]
    """The others: parameters, buffers and constants."""
    outputs: Mapping[str, Any]
    updates: Mapping[Variable, Variable] = field(default_factory=dict)
    """The last value of each input that was written, in a program whose writes have been made outputs."""
    metadata: Mapping[str, str] = field(default_factory=dict)


def leaves(argument: Any) -> Iterator[Any]:
    if type(argument) is tuple:
        for item in argument:
            yield from leaves(item)
    else:
        yield argument


def mapped(function: Callable[[Any], Any], argument: Any) -> Any:
    """The argument with the function applied to each of its `leaves`."""
    if type(argument) is tuple:
        return tuple([mapped(function, item) for item in argument])
    return function(argument)
