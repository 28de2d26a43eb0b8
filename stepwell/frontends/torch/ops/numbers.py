"""Numbers outside tensors: sizes, the results of `item`, and Python's arithmetic on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.frontends.torch import scalars
from stepwell.frontends.torch.node import Node, converts, declared
from stepwell.frontends.torch.program import Call
from stepwell.frontends.torch.scalars import FUNCTIONS, Scalar
from stepwell.ir import Dim, Value, dims

_NAMES = {
    "operator.{}": (
        *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "pos", "abs", "lshift", "rshift"),
        *("eq", "ne", "lt", "le", "gt", "ge", "and_", "or_", "not_"),
    ),
    "math.{}": ("floor", "ceil", "trunc", "sqrt", "pow"),
    "builtins.{}": ("round", "abs"),
    "torch.sym_{}": ("int", "float", "max", "min", "not", "ite", "sqrt"),
    "torch._sym_{}": ("sqrt", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "log2"),
}


def _takes_numbers(call: Call) -> bool:
    return all(variable.tensor is None for variable in call.variables)


def _arithmetic(kind: str, function: Callable[..., Scalar]) -> None:
    converts(kind, when=_takes_numbers)(lambda *operands: function(*operands))


for _pattern, _names in _NAMES.items():
    for _kind in map(_pattern.format, _names):
        _arithmetic(_kind, FUNCTIONS[scalars.function_name(_kind)])


@converts("torch.sym_sum")
def sym_sum(*terms: Scalar | Sequence[Scalar]) -> Scalar:
    return FUNCTIONS["sum"](*(terms[0] if isinstance(terms[0], Sequence) else terms))


converts("sym_size")(lambda x, dim: x.shape[dim])
converts("sym_numel")(lambda x: x.size)
converts("item", "_local_scalar_dense")(lambda x: scalars.from_tensor(x))
converts("is_nonzero")(lambda x: scalars.as_truth(x))


def _is_dense(call: Call) -> bool:
    traced = declared(call.variables[0])
    return traced.is_dense(traced.memory_order)


@converts("sym_stride", when=_is_dense)
def stride(node: Node, x: Value, dim: int) -> Dim:
    order = declared(node.call.variables[0]).memory_order
    return dims.row_major_strides([x.shape[axis] for axis in order])[order.index(dim % x.rank)]


@converts("sym_storage_offset", when=lambda call: declared(call.variables[0]).offset == 0)
def storage_offset(x: Value) -> int:
    return 0
