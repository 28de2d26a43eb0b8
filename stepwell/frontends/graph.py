"""Building a module: its inputs, outputs and state. Frontends and users do it the same way."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Any

import numpy as np

from stepwell.dialects import flow, shapes, tensor
from stepwell.dialects.define import check, within_limits
from stepwell.dialects.signature import spelled
from stepwell.errors import InputError, ModelError, OptionError, UnsupportedError, quoted
from stepwell.frontends import outcomes, provenance, survey
from stepwell.frontends.options import ImportOptions, Needs, NeedsInputs, Size, feeding_outputs
from stepwell.ir import attributes, builder, dims
from stepwell.ir.attributes import Blob
from stepwell.ir.builder import Builder
from stepwell.ir.core import Module, Op, Region, Value
from stepwell.ir.dims.polynomial import Kind, symbols_of
from stepwell.ir.location import Location
from stepwell.ir.types import Array, TensorType, is_supported
from stepwell.runtime.arrays import as_dtype
from stepwell.runtime.spec import TensorSpec, default_state_names


@dataclass(frozen=True)
class Input:
    """An input as the model's file declares it."""

    name: str
    dtype: Any
    shape: Sequence[Size] | None
    quantization: tuple[float, int] | None = None
    default: Array | None = None
    aliases: Sequence[str] = ()


@dataclass
class _State:
    name: str | None
    initial: Blob
    next: Value


class Graph(Builder):
    """Collects the ops built inside `with Graph() as graph:` into `graph.module`."""

    module: Module

    def __init__(
        self,
        options: ImportOptions | None = None,
        *,
        output_names: Sequence[str] = (),
        declared_outputs: Iterable[TensorSpec] = (),
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """`output_names` are shown for a model that turns out to need its first call to be compiled.

        `declared_outputs` are read only for a model that cannot be built.
        """
        super().__init__(Module(), Region(), Location.of("main", "model"))
        self.memo = self.memo.new_child()  # it starts inside the function
        self.options = options or ImportOptions()
        self.output_names = output_names
        self.metadata = dict(metadata or {})
        self.specs: list[TensorSpec] = []
        self.defaults: list[str] = []
        self.aliases: dict[str, str] = {}
        self._inputs: dict[Value, Input] = {}
        self._outputs: list[tuple[str, Value, tuple[float, int] | None]] = []
        self._state: dict[Value, _State] = {}
        self._declared: set[str] = set()
        self._history = outcomes.History()
        self._outcome_count = 0
        self._context = contextlib.ExitStack()
        if (found := survey.current.get()) is not None:
            declared = {spec.name: spec for spec in declared_outputs}
            found.inputs, found.body = self.specs, self.region
            found.outputs = [declared.get(spec.name, spec) for spec in self._needs().outputs]

    def input(self, name: str, dtype: Any, shape: Sequence[Size]) -> Value:
        """Add an input. Sizes are ints or names."""
        return self.inputs([Input(name, dtype, shape)])[0]

    def inputs(self, declared: Sequence[Input]) -> list[Value]:
        """Add all of a model's inputs at once, applying the options to them."""
        fixed = {spec.name: self._fixed_value(spec) for spec in declared}
        given = {spec.name: self._given_shape(spec, fixed[spec.name]) for spec in declared}
        renamed: dict[Size, Size] = dict.fromkeys(self.options.unshared)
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
            with builder.located(Location.of(spec.name, "input")):
                values.append(Value(within_limits(TensorType(np.dtype(spec.dtype), _dims(sizes)))))
            self._inputs[values[-1]] = spec
        if rankless:
            self._check_option_names()
            raise NeedsInputs(replace(self._needs(), ranks=rankless))
        return values

    def _fixed_value(self, spec: Input) -> Array | None:
        if not is_supported(np.dtype(spec.dtype)):
            raise UnsupportedError(f"input {quoted(spec.name)} holds {spec.dtype}, which is not supported")
        for name in (spec.name, *spec.aliases):
            if name in self.options.constants:
                return as_dtype(self.options.constants[name], np.dtype(spec.dtype), name).copy()
        is_input = spec.name in {*self.options.overridden, *self.options.shapes} or self._is_fed_back(spec)
        if spec.default is not None and not is_input:
            self.defaults.append(spec.name)
            return spec.default
        return None

    def _is_fed_back(self, spec: Input) -> bool:
        return bool(feeding_outputs(self.options.state, [spec.name, *spec.aliases]))

    def _given_shape(self, spec: Input, fixed: Array | None) -> Sequence[Size] | None:
        if fixed is not None and fixed is spec.default:
            return None
        asked = [self.options.shapes.get(name) for name in (spec.name, *spec.aliases)]
        given = fixed.shape if fixed is not None else next((s for s in asked if s is not None), None)
        if given is not None and fixed is not None:
            check_sizes(spec.name, given, spec.shape, InputError)
        elif given is not None:
            check_sizes(spec.name, given, spec.shape, OptionError, is_resizable=self.options.is_resizable)
        return given

    def output(self, name: str, value: Value, quantization: tuple[float, int] | None = None) -> None:
        """Add an output."""
        self._outputs.append((name, value, quantization))

    def state(self, initial: Array, name: str | None = None) -> Value:
        """Add a tensor that keeps its value between calls, and give its value at the start of a call.

        The variants of a model find their state by name, so give one unless they all add the same.
        """
        value = Value(TensorType(initial.dtype, initial.shape))
        self._state[value] = _State(name, Blob.of(initial), value)
        return value

    def zero_state(self, dtype: Any, shape: Sequence[int | str], name: str) -> Value:
        """State that starts as zeros. A name that no input has is that of an axis which starts empty."""
        type = within_limits(TensorType(np.dtype(dtype), _dims(shape)))
        value = self.state(np.zeros([size if isinstance(size, int) else 0 for size in shape], dtype), name)
        value.type = type
        return value

    def update(self, state: Value, value: Value) -> None:
        """Set what the next call finds in a tensor that `state` gave."""
        check(state.rank == value.rank, f"a state of {state.type} cannot become {value.type}")
        given = {size for argument in self._inputs for size in argument.shape}
        pairs = zip(state.shape, value.shape, strict=True)
        shape = [old if isinstance(old, int) or old in given else new for old, new in pairs]
        self._state[state].next = tensor.conform(value, shape)

    def insert(self, op: Op) -> Sequence[Value]:
        self._history.add(op)
        return super().insert(op)

    def outcome(self, value: Value, what: str) -> Array | None:
        if (self.options.sample is None and not self.options.outcomes) or not self._has_outcome(value):
            return None
        key = (outcomes, value)
        if key not in self.memo:
            question = f"{what} (outcome {self._outcome_count})"
            found = self.options.outcomes.get(question)
            if found is None or len(found) != value.size:
                found = self._sampled(value)
            if found is None:
                return None
            self._outcome_count += 1
            provenance.assumed(question, found)
            self.memo[key] = outcomes.assume(value, question, found)
        array: Array = self.memo[key]
        return array

    def _has_outcome(self, value: Value) -> bool:
        """Whether a value is computed from the model's arguments, and is the same throughout a call."""
        source = self._inputs.get(outcomes.origin(value))
        if not outcomes.is_checkable(value) or (source is not None and not self._is_fed_back(source)):
            return False
        causes = self._history.causes(value)
        is_steady = causes.arguments <= {*self._inputs, *self._state}
        is_steady = is_steady and all(symbol.kind is Kind.NAMED for symbol in causes.sizes)
        return is_steady and bool(causes.arguments or causes.sizes)

    def _sampled(self, value: Value) -> tuple[int, ...] | None:
        causes, arguments = self._history.causes(value), self._sample()
        sizes = symbols_of(*(size for argument in arguments for size in argument.shape))
        if not (causes.arguments <= arguments.keys() and causes.sizes <= sizes):
            return None
        try:
            return tuple(map(int, self._history.evaluated(value, causes, arguments).flat))
        except (InputError, IndexError, ValueError):
            # The sample is bad, or it does not take this branch. The compiled model's checks tell which.
            return tuple(size if isinstance(size, int) else 0 for size in shapes.dims_of(value))

    def _sample(self) -> dict[Value, Array]:
        """The arguments that the sample has. State that no call has left yet is as it starts, or a guess."""
        sample, arguments = self.options.sample, {}
        if sample is None:
            return {}
        for value, spec in self._inputs.items():
            for name in sample.keys() & {spec.name, *spec.aliases}:
                arguments[value] = as_dtype(sample[name], value.dtype, name)
        known = {
            s: n for value, array in arguments.items() for s, n in zip(value.shape, array.shape, strict=False)
        }
        for value, spec in self._inputs.items():
            if value not in arguments and self._is_fed_back(spec):
                shape = [size if isinstance(size, int) else known.get(size, 1) for size in value.shape]
                arguments[value] = np.zeros(shape, value.dtype)
        for (value, state), name in zip(self._state.items(), self._state_names(), strict=True):
            arguments[value] = sample.get(name, state.initial.array)
        return {value: array for value, array in arguments.items() if array.ndim == value.rank}

    def _state_names(self) -> list[str]:
        states = self._state.values()
        defaults = default_state_names([state.initial.array for state in states])
        return [state.name or default for state, default in zip(states, defaults, strict=True)]

    def __enter__(self) -> Graph:
        self._context.enter_context(self.active())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._context:
            if isinstance(error, flow.NotStatic):
                self._ask_for_inputs(error)
            if isinstance(error, ModelError) and not isinstance(error, UnsupportedError):
                self._blame_resizing(error)
            if error is None:
                self._finish()

    def _blame_resizing(self, error: ModelError) -> None:
        for value, spec in self._inputs.items():
            if spec.shape is not None and any(map(_contradict, spec.shape, spelled(value.shape))):
                raise OptionError(
                    f"{_misfit(spec.name, spelled(value.shape), spec.shape)}: {error}"
                ) from None

    def _check_option_names(self) -> None:
        if unknown := sorted({*self.options.shapes, *self.options.constants} - self._declared):
            names = ", ".join(quoted(spec.name) for spec in self.specs)
            raise OptionError(f"the model has no input {quoted(unknown[0])}; its inputs are {names}")

    def _finish(self) -> None:
        self._check_option_names()
        check(self._outputs, "the model has no outputs")
        flow.yield_(
            *(value for _, value, _ in self._outputs), *(state.next for state in self._state.values())
        )
        self.region.arguments = [*self._inputs, *self._state]
        sizes = [spelled(value.shape) for value in self._state]
        optional: dict[str, Sequence[Any]] = {
            "input_quantization": [spec.quantization for spec in self._inputs.values()],
            "output_quantization": [quantization for _, _, quantization in self._outputs],
            "state": [state.initial for state in self._state.values()],
            "state_names": self._state_names() if any(state.name for state in self._state.values()) else [],
            "state_shapes": sizes if any(isinstance(size, str) for shape in sizes for size in shape) else [],
            "metadata": list(self.metadata.items()),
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
        causes = self._history.causes(error.value)
        others = {value: spec for value, spec in self._inputs.items() if value not in causes.arguments}
        values = [spec.name for value, spec in self._inputs.items() if value not in others]
        sized = [spec.name for value, spec in others.items() if symbols_of(*value.shape) & causes.sizes]
        is_outcome = error.takes_outcome and self._has_outcome(error.value)
        if values or sized or is_outcome:
            raise NeedsInputs(
                replace(self._needs(), shapes=sized, values=values, is_outcome=is_outcome)
            ) from None

    def _needs(self) -> Needs:
        outputs = [TensorSpec(name, None, None) for name in self.output_names]
        return Needs((), (), (), self.specs, outputs, self.defaults, self.aliases, self.metadata)


def _dims(sizes: Sequence[int | str]) -> dims.Shape:
    return tuple(dims.symbol(size) if isinstance(size, str) else size for size in sizes)


def _is_open(size: Size) -> bool:
    # Some exporters write Python's None as the name of every size that they leave open.
    return size is None or size in ("", "?", "None") or (not isinstance(size, str) and size < 0)


def _is_name(size: Size) -> bool:
    return isinstance(size, str) and not _is_open(size)


def check_sizes(
    name: str,
    given: Any,
    declared: Sequence[Size] | None,
    error: type[Exception],
    *,
    is_resizable: bool = False,
) -> None:
    """Refuse a shape that is no list of sizes, or that contradicts what the model declares."""
    if not isinstance(given, tuple | list) or not all(isinstance(s, Size | np.integer) for s in given):
        raise error(f"the shape of {quoted(name)} must be a tuple of ints and names, not {given!r}")
    if declared is None:
        return
    if len(declared) != len(given) or (not is_resizable and any(map(_contradict, declared, given))):
        raise error(_misfit(name, given, declared))


def _misfit(name: str, given: Sequence[Size], declared: Sequence[Size]) -> str:
    shown = ["?" if _is_open(size) else size for size in declared]
    return f"input {quoted(name)} has the shape {shown}, which {list(given)} does not fit"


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
