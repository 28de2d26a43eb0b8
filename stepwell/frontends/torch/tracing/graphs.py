"""An FX graph of ATen ops as a `Subgraph`."""

from __future__ import annotations

import operator
from typing import Any

import torch

from stepwell.errors import UnsupportedError, quoted
from stepwell.frontends.torch import formulas, names
from stepwell.frontends.torch.program import Call, Declared, Size, Subgraph, Symbolic, Variable, leaves
from stepwell.frontends.torch.tracing.tensors import numpy_dtype, weight_array
from stepwell.ir import Array

_NUMBERS = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}

# Whatever these change shows in the dtypes that the later ops are declared with.
_MODE_CHANGES = {"_set_grad_enabled", "_enter_autocast", "_exit_autocast", "_enter_inference_mode"}
_MODE_CHANGES |= {"_exit_inference_mode"}


class GraphReader:
    def __init__(self, module: torch.fx.GraphModule) -> None:
        self.module = module
        self.found: dict[torch.fx.Node, Any] = {}
        """The argument that each node stands for."""
        self._constants: dict[Variable, Array] = {}
        self._sizes: dict[Any, Size] = {}
        self._examples: dict[str, int] = {}

    def subgraph(self) -> Subgraph:
        inputs, calls, outputs = [], [], []
        for node in self.module.graph.nodes:
            if node.op == "placeholder":
                found = self.found[node] = self._variables(node.name, node.meta.get("val"))
                inputs.append(found if isinstance(found, Variable) else None)
            elif node.op == "get_attr":
                self.found[node] = self._attribute(node)
            elif node.op == "output":
                outputs = list(leaves(self._argument(node.args[0])))
            elif node.target is operator.getitem:
                self.found[node] = self.found[node.args[0]][node.args[1]]
            elif getattr(node.target, "__name__", None) in _MODE_CHANGES:
                self.found[node] = None
            else:
                calls.append(self._call(node))
        return Subgraph(inputs, calls, outputs, self._constants)

    def _attribute(self, node: torch.fx.Node) -> Any:
        value = operator.attrgetter(node.target)(self.module)
        if isinstance(value, torch.fx.GraphModule):
            return GraphReader(value).subgraph()
        array = weight_array(value, f"the constant {quoted(node.target)}")
        variable = Variable(node.name, self._declared(value, node.name))
        self._constants[variable] = array
        return variable

    def _call(self, node: torch.fx.Node) -> Call:
        target, value = node.target, node.meta.get("val")
        picks = {user.args[1]: user.name for user in node.users if user.target is operator.getitem}
        if isinstance(value, list | tuple):
            found = tuple(self._variables(picks.get(k, f"{node.name}.{k}"), x) for k, x in enumerate(value))
        else:
            found = self._variables(node.name, value)
        self.found[node] = found
        results = (
            () if value is None else tuple(x if isinstance(x, Variable) else None for x in leaves(found))
        )

        module_path, *_ = next(reversed((node.meta.get("nn_module_stack") or {}).values()), [""])
        name = names.call_name(node.name, module_path, node.meta.get("stack_trace") or "")
        positional = self._argument(node.args)
        named = {key: self._argument(argument) for key, argument in node.kwargs.items()}
        if isinstance(target, torch._ops.OpOverload):
            parameters = (parameter.name for parameter in target._schema.arguments)
            kind, _, overload = str(target).rpartition(".")
            return Call(
                name, kind, overload, (), dict(zip(parameters, positional, strict=False)) | named, results
            )
        if isinstance(target, torch._ops.HigherOrderOperator):
            kind = f"higher_order.{target.name()}"
        else:
            package = (getattr(target, "__module__", None) or "torch").removeprefix("_")
            kind = f"{package}.{getattr(target, '__name__', target)}"
        return Call(name, kind, "", positional, named, results)

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, torch.fx.Node):
            return self.found[argument]
        if isinstance(argument, list | tuple):
            return tuple([self._argument(item) for item in argument])
        if isinstance(argument, torch.dtype):
            return numpy_dtype(argument)
        return None if isinstance(argument, torch.device | torch.layout | torch.memory_format) else argument

    def _variables(self, name: str, value: Any) -> Any:
        """What stands for a value that tracing found: a variable, a tuple of them, or the value itself."""
        if isinstance(value, torch.Tensor):
            return Variable(name, self._declared(value, name))
        if type(value) in _NUMBERS:
            size = self._size(value) if isinstance(value, torch.SymInt) else None
            return Variable(name, None, _NUMBERS[type(value)], size)
        if isinstance(value, list | tuple):
            return tuple(self._variables(f"{name}.{k}", item) for k, item in enumerate(value))
        return value

    def _declared(self, tensor: torch.Tensor, name: str) -> Declared:
        if tensor.layout != torch.strided or tensor.is_nested:
            raise UnsupportedError(f"the tensor {quoted(name)} is sparse or nested, which is not supported")
        shape, strides = (tuple(map(self._size, sizes)) for sizes in (tensor.shape, tensor.stride()))
        return Declared(numpy_dtype(tensor.dtype), shape, strides, self._size(tensor.storage_offset()))

    def _size(self, size: int | torch.SymInt) -> Size:
        if isinstance(size, int):
            return size
        formula = size.node.expr
        if formula.is_number:
            return int(formula)
        if formula not in self._sizes:  # sympy is slow to print
            text, hint = str(formula), size.node.hint
            self._examples[text] = formulas.example(text, self._examples) if hint is None else int(hint)
            self._sizes[formula] = Symbolic(text, self._examples[text])
        return self._sizes[formula]
