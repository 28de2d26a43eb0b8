"""ONNX's standard backend interface: `prepare`, `run_model`, `run_node` and `supports_device`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from stepwell.api import compiling
from stepwell.errors import InputError, OptionError, quoted
from stepwell.frontends.onnx.reader import NEWEST_OPSET
from stepwell.frontends.onnx.structure import initializers, output_names

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(BackendRep):
    def __init__(self, model: ModelProto, options: Mapping[str, Any]) -> None:
        self._compiled = compiling.compile(model, **options)
        fixed = {*initializers(model.graph), *options.get("constants", ())}
        self._names = [info.name for info in model.graph.input if info.name not in fixed]
        self._outputs = namedtupledict("Outputs", options.get("outputs") or output_names(model.graph))

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on a dict of arrays, a list of them in the model's order, or a single one."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(self._names):
                raise InputError(f"the model takes {len(self._names)} inputs, not {len(arrays)}")
            inputs = dict(zip(self._names, arrays, strict=True))
        return self._outputs(*self._compiled.run(inputs))


class StepwellBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Compile a model. Keyword arguments are options of `stepwell.compile`."""
        if not cls.supports_device(device):
            raise OptionError(f"stepwell compiles for the CPU, not for {quoted(device)}")
        # onnx.backend.test passes a test's tolerances along.
        return PreparedModel(model, {k: v for k, v in kwargs.items() if k not in ("rtol", "atol")})

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node on a list of arrays, at the opset `opset_version` or the newest."""
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.pop("opset_version", NEWEST_OPSET))
        model = helper.make_model(helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = StepwellBackend.is_compatible
prepare = StepwellBackend.prepare
run_model = StepwellBackend.run_model
run_node = StepwellBackend.run_node
supports_device = StepwellBackend.supports_device
