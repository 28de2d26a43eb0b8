"""Building a module: its inputs, outputs and state. Frontends and users do it the same way."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import Any

import numpy as np

from stepwell.dialects import flow, tensor
from stepwell.dialects.define import check, within_limits
from stepwell.errors import InputError, OptionError, UnsupportedError, quoted
from stepwell.frontends.options import ImportOptions, Needs, NeedsInputs, Size
from stepwell.ir import attributes, builder, dims
from stepwell.ir.attributes import Blob
from stepwell.ir.builder import Builder
from stepwell.ir.core import Module, Op, Region, Value
from stepwell.ir.dims.polynomial import Kind, Symbol, symbols_of
from stepwell.ir.location import Location
from stepwell.ir.types import Array, TensorType, is_supported
from stepwell.runtime.arrays import as_dtype
from stepwell.runtime.spec import TensorSpec


@dataclass(frozen=True)
class Input:
    """An input as the model's file declares it."""

    name: str
    dtype: Any
    shape: Sequence[Size] | None
    quantization: tuple[float, int] | None = None
    default: Array | None = None
    aliases: Sequence[str] = ()


class Graph(Builder):
    """Collects the ops built inside `with Graph() as graph:` into `graph.module`."""

    module: Module

    def __init__(self, options: ImportOptions | None = None, *, output_names: Sequence[str] = ()) -> None:
        """`output_names` are shown for a model that turns out to need its first call to be compiled."""
        super().__init__(Module(), Region(), Location.of("main", "model"))
        self.memo = self.memo.new_child()  # it starts inside the function
        self.options = options or ImportOptions()
        self.output_names = output_names
        self.specs: list[TensorSpec] = []
        self.defaults: list[str] = []
        self.aliases: dict[str, str] = {}
        self._inputs: dict[Value, Input] = {}
        self._outputs: list[tuple[str, Value, tuple[float, int] | None]] = []
        self._state: dict[Value, tuple[Blob, Value]] = {}
        self._declared: set[str] = set()
        self._definers: dict[Symbol, Op] = {}
        self._context = contextlib.ExitStack()

    def input(self, name: str, dtype: Any, shape: Sequence[Size]) -> Value:
        """Add an input. Sizes are ints or names."""
        return self.inputs([Input(name, dtype, shape)])[0]

    def inputs(self, declared: Sequence[Input]) -> list[Value]:
        """Add all of a model's inputs at once, applying the options to them."""
        fixed = {spec.name: self._fixed_value(spec) for spec in declared}
        given = {spec.name: self._given_shape(spec, fixed[spec.name]) for spec in declared}
        renamed: dict[Size, Size] = {}
        for spec in declared:
            for old, new in zip(spec.shape or (), given[spec.name] or (), strict=False):
                if _is_name(old) and not _is_open(new):
                    renamed.setdefault(old, new)
        values, rankless = [], []
        for spec in declared:
            check(spec.name not in self._declared, f"two inputs are named {quoted(spec.name)}")
            self._declared.update([spec.name, *spec.aliases])
            if (array := fixed[spec.name]) is not None:
                with builder.located(Location.of(spec.name, "input")):
                    values.append(tensor.constant(array))
                continue
            sizes = _merged_sizes(spec, given[spec.name], renamed)
            self.specs.append(TensorSpec(spec.name, np.dtype(spec.dtype), sizes, *(spec.quantization or ())))
            self.aliases.update(dict.fromkeys(set(spec.aliases) - {spec.name}, spec.name))
            if sizes is None:
                rankless.append(spec.name)
                continue
            shape = tuple(dims.symbol(size) if isinstance(size, str) else size for size in sizes)
            with builder.located(Location.of(spec.name, "input")):
                values.append(Value(within_limits(TensorType(np.dtype(spec.dtype), shape))))
            self._inputs[values[-1]] = spec
        if rankless:
            self._check_option_names()
            raise self._needs(ranks=rankless)
        return values

    def _fixed_value(self, spec: Input) -> Array | None:
        if not is_supported(np.dtype(spec.dtype)):
            raise UnsupportedError(f"input {quoted(spec.name)} holds {spec.dtype}, which is not supported")
        for name in (spec.name, *spec.aliases):
            if name in self.options.constants:
                return as_dtype(self.options.constants[name], np.dtype(spec.dtype), name).copy()
        if spec.default is not None and spec.name not in {*self.options.overridden, *self.options.shapes}:
            self.defaults.append(spec.name)
            return spec.default
        return None

    def _given_shape(self, spec: Input, fixed: Array | None) -> Sequence[Size] | None:
        if fixed is not None and fixed is spec.default:
            return None
        asked = [self.options.shapes.get(name) for name in (spec.name, *spec.aliases)]
        given = fixed.shape if fixed is not None else next((s for s in asked if s is not None), None)
        if given is not None:
            check_sizes(spec.name, given, spec.shape, InputError if fixed is not None else OptionError)
        return given

    def output(self, name: str, value: Value, quantization: tuple[float, int] | None = None) -> None:
        """Add an output."""
        self._outputs.append((name, value, quantization))

    def state(self, initial: Array) -> Value:
        """Add a tensor that keeps its value between calls, and give its value at the start of a call."""
        value = Value(TensorType(initial.dtype, initial.shape))
        self._state[value] = (Blob.of(initial), value)
        return value

    def update(self, state: Value, value: Value) -> None:
        """Set what the next call finds in a tensor that `state` gave."""
        self._state[state] = (self._state[state][0], tensor.conform(value, state.shape))

    def insert(self, op: Op) -> Sequence[Value]:
        for size in (size for result in op.results for size in result.shape):
            if symbol := dims.as_symbol(size):
                self._definers.setdefault(symbol, op)
        return super().insert(op)

    def __enter__(self) -> Graph:
        self._context.enter_context(self.active())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._context:
            if isinstance(error, flow.NotStatic):
                self._ask_for_inputs(error)
            if error is None:
                self._finish()

    def _check_option_names(self) -> None:
        if unknown := sorted({*self.options.shapes, *self.options.constants} - self._declared):
            names = ", ".join(quoted(spec.name) for spec in self.specs)
            raise OptionError(f"the model has no input {quoted(unknown[0])}; its inputs are {names}")

    def _finish(self) -> None:
        self._check_option_names()
        check(self._outputs, "the model has no outputs")
        flow.yield_(*(value for _, value, _ in self._outputs), *(value for _, value in self._state.values()))
        self.region.arguments = [*self._inputs, *self._state]
        optional: dict[str, Sequence[Any]] = {
            "input_quantization": [spec.quantization for spec in self._inputs.values()],
            "output_quantization": [quantization for _, _, quantization in self._outputs],
            "state": [blob for blob, _ in self._state.values()],
            "defaults": self.defaults,
            "aliases": sorted(self.aliases.items()),
        }
        found: dict[str, list[Any]] = {
            "inputs": [spec.name for spec in self._inputs.values()],
            "outputs": [name for name, _, _ in self._outputs],
        }
        found |= {key: list(items) for key, items in optional.items() if any(i is not None for i in items)}
        body = self.region
        with self.inside(self.module.body):
            flow.func("main", body, **attributes.normalize(found))

    def _ask_for_inputs(self, error: flow.NotStatic) -> None:
        """Raise `NeedsInputs` for the inputs behind a value, if knowing them would settle it."""
        seen: set[Value | Symbol] = set()
        pending: list[Value | Symbol] = [error.value]
        while pending:
            item = pending.pop()
            if item in seen:
                continue
            seen.add(item)
            if isinstance(item, Symbol):
                op = self._definers.get(item) if item.kind is not Kind.NAMED else None
            elif item.known is not None and all(dim is not None for dim in item.known.flat[:64]):
                pending += symbols_of(*item.known.flat[:64])
                continue
            else:
                op = item.op
            if op is not None:
                pending += [*op.inputs(), *(symbol for inner in op.walk() for symbol in inner.symbols())]
        values = [spec.name for value, spec in self._inputs.items() if value in seen]
        shapes = [s.name for v, s in self._inputs.items() if v not in seen and symbols_of(*v.shape) & seen]
        if values or shapes:
            raise self._needs(shapes=shapes, values=values) from None

    def _needs(
        self, *, ranks: Sequence[str] = (), shapes: Sequence[str] = (), values: Sequence[str] = ()
    ) -> NeedsInputs:
        outputs = [TensorSpec(name, None, None) for name in self.output_names]
        return NeedsInputs(Needs(ranks, shapes, values, self.specs, outputs, self.defaults, self.aliases))


def _is_open(size: Size) -> bool:
    return size is None or size in ("", "?") or (not isinstance(size, str) and size < 0)


def _is_name(size: Size) -> bool:
    return isinstance(size, str) and not _is_open(size)


def check_sizes(name: str, given: Any, declared: Sequence[Size] | None, error: type[Exception]) -> None:
    """Refuse a shape that is no list of sizes, or that contradicts what the model declares."""
    if not isinstance(given, tuple | list) or not all(isinstance(s, Size | np.integer) for s in given):
        raise error(f"the shape of {quoted(name)} must be a tuple of ints and names, not {given!r}")
    if declared is not None and (len(declared) != len(given) or any(map(_contradict, declared, given))):
        shown = ["?" if _is_open(size) else size for size in declared]
        raise error(f"input {quoted(name)} has the shape {shown}, which {list(given)} does not fit")


def _contradict(a: Size, b: Size) -> bool:
    return a != b and not any(_is_open(size) or _is_name(size) for size in (a, b))


def _merged_sizes(
    spec: Input, given: Sequence[Size] | None, renamed: Mapping[Size, Size]
) -> tuple[int | str, ...] | None:
    known = spec.shape if spec.shape is not None else given
    if known is None:
        return None
    unknown = [None] * len(known)
    sizes: list[int | str] = []
    for axis, (old, new) in enumerate(zip(spec.shape or unknown, given or unknown, strict=True)):
        size = renamed.get(old, old) if _is_open(new) else new
        if size is None or _is_open(size):
            size = f"{spec.name}_dim{axis}"
        sizes.append(size if isinstance(size, str) else int(size))
    return tuple(sizes)
