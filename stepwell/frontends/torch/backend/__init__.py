"""`torch.compile(model, backend="stepwell")`, which finds `compile_graph` through an entry point."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from stepwell.errors import CompilerError, InputError, ModelError, OptionError, UnsupportedError, quoted
from stepwell.frontends.torch.backend.capture import Capture
from stepwell.frontends.torch.backend.variants import Variants
from stepwell.runtime import garbage

_OPTIONS = ("target", "pipeline", "dump", "weights", "freezing")


def compile_graph(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compile one of Dynamo's graphs. Every `mode` is alike.

    The option `freezing` is Inductor's, and has its default. The others go to `stepwell.compile`.
    """
    if unknown := sorted(set(options or ()) - set(_OPTIONS)):
        raise OptionError(f"there is no option {quoted(unknown[0])}; choose from {', '.join(_OPTIONS)}")
    try:
        _require_inference_on_cpu(module)
        lifted, attributes = _with_attributes_as_inputs(module)
        with garbage.collected():
            compiled = _Compiled(lifted, [*attributes, *example_inputs], options or {})
        return functools.partial(compiled, *attributes)
    except (ModelError, CompilerError) as error:
        _warn(str(error))
        return module.forward  # type: ignore[no-any-return]


def _warn(reason: str) -> None:
    warnings.warn(f"stepwell leaves a graph to PyTorch: {reason}", stacklevel=2)


def _with_attributes_as_inputs(
    module: torch.fx.GraphModule,
) -> tuple[torch.fx.GraphModule, list[torch.Tensor]]:
    """Dynamo leaves weights in the graph where Inductor's `freezing` is set. They become its first inputs."""
    graph, known, attributes = torch.fx.Graph(), {}, []
    for node in module.graph.find_nodes(op="get_attr"):
        if isinstance(value := operator.attrgetter(node.target)(module), torch.Tensor):
            known[node] = graph.placeholder(node.name)
            attributes.append(value)
    if not attributes:
        return module, []
    graph.output(graph.graph_copy(module.graph, known))
    return torch.fx.GraphModule(module, graph), attributes


def _traced_tensors(nodes: Any) -> list[torch.Tensor]:
    values = torch.utils._pytree.tree_leaves([node.meta.get("example_value") for node in nodes])
    return [value for value in values if isinstance(value, torch.Tensor)]


def _require_inference_on_cpu(module: torch.fx.GraphModule) -> None:
    for tensor in _traced_tensors(module.graph.nodes):
        if tensor.device.type != "cpu":
            raise UnsupportedError(f"it has tensors on {tensor.device}, and stepwell compiles for CPUs")
        if type(tensor) is not torch._subclasses.FakeTensor or tensor.is_conj() or tensor.is_neg():
            raise UnsupportedError("it has tensors that are not plain ones")
    # An input that the graph writes may gain a history too. Without gradients, any that it has is older.
    nodes = [node for node in module.graph.nodes if torch.is_grad_enabled() or node.op != "placeholder"]
    may_record = torch.is_grad_enabled() or any(node.target is torch._C._set_grad_enabled for node in nodes)
    if may_record and any(tensor.grad_fn is not None for tensor in _traced_tensors(nodes)):
        raise UnsupportedError("it needs gradients; call the model inside torch.no_grad() to compile it")


class _Compiled:
    def __init__(
        self, module: torch.fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        self.eager = module.forward
        self.capture = Capture(module, examples)
        self.variants = Variants(self.capture, options)
        self.variants.find(examples)  # whatever is not supported shows now
        self.has_warned = False

    def __call__(self, *arguments: Any) -> Any:
        try:
            variant = self.variants.find(arguments)
            results = variant.run(arguments)
        except (InputError, ModelError, CompilerError) as error:
            # Nothing is written yet. If the inputs are at fault, PyTorch raises what its callers expect.
            outputs = self.eager(*arguments)
            if not self.has_warned:
                self.has_warned = True
                _warn(str(error))
            return outputs
        return self.capture.outputs(arguments, results)
