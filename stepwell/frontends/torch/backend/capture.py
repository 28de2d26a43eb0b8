"""One of Dynamo's graphs as ATen ops, and the way from compiled results back to its outputs.

Compiled code gives new arrays. An output that shares memory with an input or with another output must go on
doing so, since Python code may write to either after the graph. So its views are taken again, by PyTorch.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from stepwell.errors import UnsupportedError
from stepwell.frontends.torch.importer import require_support
from stepwell.frontends.torch.program import Variable
from stepwell.frontends.torch.tracing.graphs import GraphReader


class Capture:
    def __init__(self, module: torch.fx.GraphModule, examples: Sequence[Any]) -> None:
        had_gradients = torch.is_grad_enabled()
        try:
            traced = _traced(module, examples)
            self._leaves_gradients = None if torch.is_grad_enabled() == had_gradients else not had_gradients
        finally:
            torch.set_grad_enabled(had_gradients)
        reader = GraphReader(traced)
        self.graph = reader.subgraph()
        require_support(self.graph)

        for node in traced.graph.nodes:
            if _changes_its_view(node) and _base(node).op == "placeholder":
                raise UnsupportedError(f"it changes the shape of an input in place, with {node.target}")
        self._inputs = {node: k for k, node in enumerate(traced.graph.find_nodes(op="placeholder"))}
        self._outputs = list(traced.graph.output_node().args[0])
        nodes = [node for node in self._outputs if isinstance(node, torch.fx.Node)]
        self._sharers = Counter(map(_base, set(nodes)))
        self._computed: list[torch.fx.Node] = []
        for node in nodes:
            self._plan(node, is_shared=_base(node) in self._inputs or self._sharers[_base(node)] > 1)
        self.results: list[Variable | int | float] = [reader.found[node] for node in self._computed]
        """What compiled code has to give."""

    def _plan(self, node: torch.fx.Node, is_shared: bool) -> None:
        if node in self._inputs or node in self._computed:
            return
        if not is_shared or _parent(node) is None:
            self._computed.append(node)
        elif _changes_its_view(node):
            raise UnsupportedError(f"its outputs share memory through {node.target}")
        else:
            for source in [_parent(node)] if _writes(node) else node.all_input_nodes:
                self._plan(source, is_shared=True)

    def outputs(self, arguments: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        found = dict(zip(self._computed, results, strict=True))

        def value(node: torch.fx.Node) -> Any:
            if node in self._inputs:
                return arguments[self._inputs[node]]
            if node not in found:
                if _writes(node):
                    return value(_parent(node))
                args, kwargs = torch.fx.map_arg((node.args, node.kwargs), value)
                found[node] = node.target(*args, **kwargs)
            return found[node]

        outputs = [value(node) if isinstance(node, torch.fx.Node) else node for node in self._outputs]
        if self._leaves_gradients is not None:
            torch.set_grad_enabled(self._leaves_gradients)
        return outputs


def _traced(module: torch.fx.GraphModule, examples: Sequence[Any]) -> torch.fx.GraphModule:
    """Tracing before dispatch keeps ops such as attention whole. It shares Dynamo's symbols and guards."""
    mode = torch._guards.detect_fake_mode(examples)
    fakes = [mode.from_tensor(x) if isinstance(x, torch.Tensor) else x for x in examples]

    def run(*arguments: Any) -> list[Any]:
        return list(torch.fx.Interpreter(module).run(*arguments))

    try:
        with mode, enable_python_dispatcher(), torch.fx.traceback.preserve_node_meta():
            return make_fx(run, pre_dispatch=True)(*fakes)
    except Exception as error:  # any op's own code may run here
        reason = str(error).partition("\n")[0]
        raise UnsupportedError(f"it cannot be traced to ATen ops: {reason}") from error


def _memory(node: torch.fx.Node) -> set[int]:
    values = pytree.tree_leaves(node.meta.get("val"))
    return {value.untyped_storage()._cdata for value in values if isinstance(value, torch.Tensor)}


def _parent(node: torch.fx.Node) -> Any:
    """The node whose memory this one's result lies in, if any. A tuple of new tensors is nobody's parent."""
    for source in node.all_input_nodes:
        if _memory(source) & _memory(node):
            is_tuple = isinstance(source.meta["val"], list | tuple)
            return None if is_tuple and _parent(source) is None else source
    return None


def _base(node: torch.fx.Node) -> torch.fx.Node:
    while (parent := _parent(node)) is not None:
        node = parent
    return node


def _writes(node: torch.fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _changes_its_view(node: torch.fx.Node) -> bool:
    return _writes(node) and torch.Tag.inplace_view in node.target.tags
