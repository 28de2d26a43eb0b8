"""Building a module: its inputs, outputs and state. Frontends and users do it the same way."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Any

import numpy as np

from stepwell.dialects import flow, tensor
from stepwell.dialects.define import check, within_limits
from stepwell.dialects.signature import spelled
from stepwell.errors import InputError, ModelError, OptionError, UnsupportedError, quoted
from stepwell.frontends import survey
from stepwell.frontends.options import ImportOptions, Needs, NeedsInputs, Size, feeding_outputs
from stepwell.frontends.outcomes import Argument, Oracle
from stepwell.frontends.sizes import check_sizes, contradict, is_name, is_open, merged_sizes, misfit
from stepwell.ir import attributes, builder, dims
from stepwell.ir.attributes import Blob
from stepwell.ir.builder import Builder
from stepwell.ir.core import Module, Op, Region, Value
from stepwell.ir.dims.polynomial import symbols_of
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
    name: str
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
        self._oracle = Oracle(self.options)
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
                if is_name(old) and not is_open(new):
                    renamed.setdefault(old, new)
        values, rankless = [], []
        for spec in declared:
            check(spec.name not in self._declared, f"two inputs are named {quoted(spec.name)}")
            self._declared.update([spec.name, *spec.aliases])
            if (array := fixed[spec.name]) is not None:
                with builder.located(Location.of(spec.name, "input")):
                    values.append(tensor.constant(array))
                continue
            sizes = merged_sizes(spec.name, spec.shape, given[spec.name], renamed)
            self.specs.append(TensorSpec(spec.name, np.dtype(spec.dtype), sizes, *(spec.quantization or ())))
            self.aliases.update(dict.fromkeys(set(spec.aliases) - {spec.name}, spec.name))
            if sizes is None:
                rankless.append(spec.name)
                continue
            with builder.located(Location.of(spec.name, "input")):
                values.append(Value(within_limits(TensorType(np.dtype(spec.dtype), _dims(sizes)))))
            self._inputs[values[-1]] = spec
            self._oracle.arguments[values[-1]] = Argument([spec.name, *spec.aliases], self._is_fed_back(spec))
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
        name = name or default_state_names([*(s.initial.array for s in self._state.values()), initial])[-1]
        self._state[value] = _State(name, Blob.of(initial), value)
        self._oracle.arguments[value] = Argument([name], is_state=True, initial=initial)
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
        self._oracle.history.add(op)
        return super().insert(op)

    def outcome(self, value: Value, what: str) -> Array | None:
        return self._oracle.outcome(value, what)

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
            if spec.shape is not None and any(map(contradict, spec.shape, spelled(value.shape))):
                raise OptionError(f"{misfit(spec.name, spelled(value.shape), spec.shape)}: {error}") from None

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
        names = [state.name for state in self._state.values()]
        sizes = [spelled(value.shape) for value in self._state]
        optional: dict[str, Sequence[Any]] = {
            "input_quantization": [spec.quantization for spec in self._inputs.values()],
            "output_quantization": [quantization for _, _, quantization in self._outputs],
            "state": [state.initial for state in self._state.values()],
            "state_names": names
            if names != default_state_names([state.initial.array for state in self._state.values()])
            else [],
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
        causes = self._oracle.history.causes(error.value)
        others = {value: spec for value, spec in self._inputs.items() if value not in causes.arguments}
        values = [spec.name for value, spec in self._inputs.items() if value not in others]
        sized = [spec.name for value, spec in others.items() if symbols_of(*value.shape) & causes.sizes]
        is_outcome = error.takes_outcome and self._oracle.has_outcome(error.value)
        if values or sized or is_outcome:
            raise NeedsInputs(
                replace(self._needs(), shapes=sized, values=values, is_outcome=is_outcome)
            ) from None

    def _needs(self) -> Needs:
        outputs = [TensorSpec(name, None, None) for name in self.output_names]
        return Needs((), (), (), self.specs, outputs, self.defaults, self.aliases, self.metadata)


def _dims(sizes: Sequence[int | str]) -> dims.Shape:
    return tuple(dims.symbol(size) if isinstance(size, str) else size for size in sizes)
