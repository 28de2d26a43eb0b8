"""Flex operators, which are TensorFlow's ops inside a TFLite file. TensorFlow's converters build them.

Those take a while to import, and most files have no use for them, so each function imports what it needs.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from flatbuffers import flexbuffers
from google.protobuf.message import DecodeError

from stepwell.errors import ModelError
from stepwell.frontends import idioms
from stepwell.frontends.control import Item
from stepwell.frontends.tflite.model import Operator
from stepwell.frontends.tflite.node import CONVERTERS
from stepwell.ir import Value
from stepwell.ir.types import F32, U64

_PREFIX = "Flex"


def converts(operator: Operator) -> bool:
    if not operator.kind.startswith(_PREFIX) or operator.kind in CONVERTERS.converters:
        return False
    from stepwell.frontends import tensorflow

    return operator.kind.removeprefix(_PREFIX) in tensorflow.CONVERTERS.converters


def draws(operator: Operator) -> bool:
    """Whether an operator gives random numbers, and so has state: how far it has come in its stream."""
    if not converts(operator):
        return False
    from stepwell.frontends.tensorflow.translation import DRAWING

    return operator.kind.removeprefix(_PREFIX) in DRAWING


def _attributes(operator: Operator) -> Any:
    """The options are a vector of the op's name and its NodeDef."""
    from stepwell.frontends.tensorflow import protos

    try:
        content = flexbuffers.GetRoot(operator.custom_options.tobytes()).AsVector[1].AsStringBytes
        return protos.schema("node_def").NodeDef.FromString(bytes(content)).attr
    except (struct.error, AssertionError, DecodeError):
        raise ModelError("its options are damaged") from None


def convert(
    operator: Operator, operands: Sequence[Item], drawn: Value | None
) -> tuple[list[Item], Value | None]:
    """An operator's results, and its next state. Here a complex number is the uint64 that has its bits."""
    from stepwell.frontends.tensorflow import nodes, translation
    from stepwell.frontends.tensorflow.ops.complex_numbers import Complex

    node = nodes.Node(
        operator.name, operator.kind.removeprefix(_PREFIX), nodes.Scope(), attributes=_attributes(operator)
    )
    items = [
        Complex.of_pairs(idioms.reinterpreted(x, F32)) if declared and declared.type == "COMPLEX64" else x
        for declared, x in zip(operator.inputs, operands, strict=True)
    ]
    state = None if drawn is None else translation.Variable(drawn)
    results = translation.convert(node, items, None, state)[: len(operator.outputs)]
    results = [idioms.reinterpreted(x.pairs(), U64) if isinstance(x, Complex) else x for x in results]
    return results, None if state is None else state.value
