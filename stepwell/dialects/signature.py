"""How a module is called: what the attributes of its "main" say of its inputs, outputs and state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stepwell.errors import OptionError
from stepwell.ir import Array, Dim, Module, Value, dims
from stepwell.ir.dims.polynomial import Kind
from stepwell.ir.levels import is_loops
from stepwell.runtime.arrays import ordered_inputs, sizes_by_name
from stepwell.runtime.spec import StateSpec, TensorSpec, default_state_names


def inputs_of(module: Module) -> list[TensorSpec]:
    return _specs(module, "input", module.main.regions[0].arguments)


def outputs_of(module: Module) -> list[TensorSpec]:
    return _specs(module, "output", module.main.regions[0].yielded)


def aliases_of(module: Module) -> dict[str, str]:
    """The input that each of their other names stands for."""
    return dict(module.main.attributes.get("aliases", ()))


def state_of(module: Module) -> list[Array]:
    """The first values of the hidden inputs and outputs that follow the others."""
    return [blob.array for blob in module.main.attributes.get("state", ())]


def state_specs_of(module: Module) -> list[StateSpec]:
    arrays, attributes = state_of(module), module.main.attributes
    names = attributes.get("state_names") or default_state_names(arrays)
    shapes = attributes.get("state_shapes") or [array.shape for array in arrays]
    described = zip(names, arrays, shapes, strict=True)
    return [StateSpec(name, np.array(array, order="C"), shape) for name, array, shape in described]


def appended_states(module: Module) -> dict[Value, int]:
    """The arguments that a call may write, each with the place of its next value among the results."""
    main = module.main
    pairs = zip(main.regions[0].arguments[len(main["inputs"]) :], state_specs_of(module), strict=True)
    return {value: k for k, (value, spec) in enumerate(pairs, len(main["outputs"])) if spec.capacity}


def metadata_of(module: Module) -> dict[str, str]:
    """What the model's file says about itself."""
    return dict(module.main.attributes.get("metadata", ()))


def weight_type_of(module: Module) -> str | None:
    """The type in which the model's large weights are to be stored, if not as they are."""
    kind: str | None = module.main.attributes.get("weights")
    return kind


def first_arguments(module: Module, inputs: Mapping[str, Any]) -> list[Array]:
    """What the evaluator needs for a module's first call: the inputs, checked, and then the state."""
    if is_loops(module):
        raise OptionError("a module of loops cannot be evaluated; compile it, or give an earlier level")
    arrays = ordered_inputs(inputs_of(module), inputs, aliases_of(module))
    sizes = sizes_by_name(inputs_of(module), arrays)
    return arrays + [spec.first_value(sizes) for spec in state_specs_of(module)]


def _specs(module: Module, role: str, values: Sequence[Value]) -> list[TensorSpec]:
    main = module.main
    names = main[f"{role}s"]
    if is_loops(module):
        types = main[f"{role}_types"]
    else:
        types = [(value.dtype, spelled(value.shape)) for value in values]
    quantization = main.attributes.get(f"{role}_quantization", [None] * len(names))
    described = zip(names, types, quantization, strict=False)
    return [TensorSpec(name, *type, *(pair or ())) for name, type, pair in described]


def spelled(shape: Sequence[Dim]) -> tuple[int | str, ...]:
    """A shape as users see it."""
    return tuple(map(_spelled, shape))


def _spelled(size: Dim) -> int | str:
    if isinstance(size, int):
        return size
    symbol = dims.as_symbol(size)
    return symbol.name if symbol and symbol.kind is Kind.NAMED else str(size)
