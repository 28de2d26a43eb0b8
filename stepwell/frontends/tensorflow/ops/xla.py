"""The op that holds a StableHLO program, as jax2tf and Keras on JAX export a whole model."""

from __future__ import annotations

from stepwell.dialects.define import check
from stepwell.frontends.tensorflow.translation import TfOp, converts
from stepwell.ir import Value


@converts("XlaCallModule")
def call_module(op: TfOp) -> list[Value]:
    from stepwell.frontends import stablehlo  # few models need its converters

    check("module" in op.attributes, "the attribute module is missing")
    platforms = [name.decode(errors="replace") for name in op.attr("platforms", [])]
    return stablehlo.call_module(op.attributes["module"].s, op.inputs, platforms, op.node.name)
