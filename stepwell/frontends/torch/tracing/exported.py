"""An `ExportedProgram` as a `Program`, and a module as an `ExportedProgram`."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from stepwell.errors import ModelError, OptionError, UnsupportedError, quoted
from stepwell.frontends.options import ImportOptions
from stepwell.frontends.sizes import check_sizes
from stepwell.frontends.torch import names
from stepwell.frontends.torch.program import Guard, Program
from stepwell.frontends.torch.sizes import range_guards
from stepwell.frontends.torch.tracing.graphs import GraphReader
from stepwell.frontends.torch.tracing.recurrent import any_length
from stepwell.frontends.torch.tracing.tensors import as_tensor, weight_array


def program_of(source: Any, options: ImportOptions) -> Program:
    if not isinstance(source, torch.nn.Module):
        return _program(source)
    program = _program(_exported(source, options), parameters=[""])
    for call in program.graph.walk():
        call.name = re.sub(r"^wrapped[./]", "", call.name)
    return program


def _program(exported: torch.export.ExportedProgram, parameters: Sequence[str] | None = None) -> Program:
    graph = GraphReader(exported.graph_module).subgraph()
    graph.guards = [Guard(text) for text in getattr(exported, "_guards_code", ())]
    for formula, limits in exported.range_constraints.items():
        graph.guards += range_guards(str(formula), _bound(limits.lower), _bound(limits.upper))

    stored = {**exported.state_dict, **exported.constants}
    inputs, weights, sources = [], {}, {}
    for variable, spec in zip(graph.inputs, exported.graph_signature.input_specs, strict=True):
        if spec.kind.name == "USER_INPUT":
            inputs.append(variable)
        elif spec.kind.name in ("PARAMETER", "BUFFER", "CONSTANT_TENSOR") and variable is not None:
            weights[variable] = weight_array(stored[spec.target], f"the weight {quoted(spec.target)}")
        else:
            raise UnsupportedError(f"the program has an input of the kind {quoted(spec.kind.name.lower())}")
        if variable is not None:
            sources[spec.target or variable.name] = variable

    outputs, updates = [], {}
    for output, spec in zip(graph.outputs, exported.graph_signature.output_specs, strict=True):
        if spec.kind.name == "USER_OUTPUT":
            outputs.append(None if isinstance(output, str) else output)
        elif spec.kind.name.endswith("_MUTATION"):
            updates[sources[spec.target]] = output
        else:
            raise UnsupportedError(f"the program has an output of the kind {quoted(spec.kind.name.lower())}")

    signature = exported.module_call_graph[0].signature
    input_names = names.input_names(_tree(signature.in_spec), parameters or signature.forward_arg_names)
    output_names = names.output_names(_tree(signature.out_spec))
    by_name = names.by_name
    return Program(graph, by_name(input_names, inputs), weights, by_name(output_names, outputs), updates)


def _bound(limit: Any) -> int | None:
    return int(limit) if math.isfinite(float(limit)) else None


def _tree(spec: Any) -> names.Tree:
    return names.Tree(None if spec.is_leaf() else [_tree(child) for child in spec.children()], spec.context)


class _ByName(torch.nn.Module):  # type: ignore[misc]
    """A module that takes one flat dict of tensors. Its other arguments stay as the example has them.

    `torch.export` cannot give dynamic shapes to the keywords that a function gathers in a dict.
    """

    def __init__(self, wrapped: torch.nn.Module, arguments: Mapping[str, Any], structure: Any) -> None:
        super().__init__()
        self.wrapped = wrapped
        # In a function, they are out of sight of tracing, which takes a module's tensors for constants.
        self.example: Callable[[], Any] = lambda: (arguments, structure)

    def forward(self, inputs: Mapping[str, torch.Tensor]) -> Any:
        arguments, structure = self.example()
        args, kwargs = pytree.tree_unflatten({**arguments, **inputs}.values(), structure)
        return self.wrapped(*args, **kwargs)


def _exported(module: torch.nn.Module, options: ImportOptions) -> torch.export.ExportedProgram:
    if options.example is None:
        raise OptionError("a torch.nn.Module needs example=: a tuple of arguments or a dict of keywords")
    args, kwargs = (
        ((), dict(options.example)) if isinstance(options.example, Mapping) else (options.example, {})
    )
    leaves, structure = pytree.tree_flatten((args, kwargs))
    input_names = names.input_names(_tree(structure), _parameters(module, args, kwargs))
    arguments = {name: leaves[k] for name, k in names.by_name(input_names, range(len(leaves))).items()}

    inputs, dynamic = {}, {}
    for name, argument in arguments.items():
        if isinstance(argument, torch.Tensor | np.ndarray):
            shape = options.shapes.get(name)
            inputs[name] = _traced_input(name, argument, shape)
            open_axes = [axis for axis, size in enumerate(shape or ()) if size != inputs[name].shape[axis]]
            dynamic[name] = dict.fromkeys(open_axes, torch.export.Dim.DYNAMIC)
    try:
        with torch.no_grad(), any_length():
            wrapper = _ByName(module, arguments, structure)
            return torch.export.export(wrapper, (inputs,), dynamic_shapes=(dynamic,), strict=False)
    except Exception as error:  # the module's own code runs here, and may raise anything
        raise ModelError(f"torch.export cannot trace {type(module).__name__}: {error}") from error


def _parameters(module: torch.nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[str]:
    """The names that `torch.export` gives the positional arguments."""
    signature = inspect.signature(module.forward)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise OptionError(f"the example does not fit {type(module).__name__}.forward: {error}") from None
    found = []
    for name, value in signature.bind_partial(*args).arguments.items():
        is_gathered = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        found += [f"{name}_{k}" for k in range(len(value))] if is_gathered else [name]
    return found


def _traced_input(name: str, given: Any, shape: Sequence[Any] | None) -> torch.Tensor:
    """A tensor of its own, since tracing takes two arguments that are one tensor for one input.

    Tracing also takes a size of 0 or 1 to be fixed. So where `shape` leaves one open, 2 stands for it.
    """
    tensor = given if isinstance(given, torch.Tensor) else as_tensor(given.copy())
    sizes = list(tensor.shape)
    if shape is not None:
        check_sizes(name, shape, [None] * tensor.ndim, OptionError)
        for axis, size in enumerate(shape):
            is_open = size is None or isinstance(size, str) or size < 0
            sizes[axis] = max(sizes[axis], 2) if is_open else int(size)
    return (
        tensor.detach().contiguous().view(sizes) if sizes == list(tensor.shape) else tensor.new_zeros(sizes)
    )
