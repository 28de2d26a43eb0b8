"""Support vector machines: their kernels, and class probabilities from those of pairs of classes."""

from __future__ import annotations

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.arith import equal, where
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.linear import contracted
from stepwell.dialects.nn.movement import slice_axis, unsqueeze
from stepwell.dialects.nn.reduction import reduce
from stepwell.ir import Value
from stepwell.ir.types import I64

__all__ = ["couple_pairs", "svm_kernel"]

# LIBSVM's rule for stopping. It stops well short of the fixed point, so its answers depend on both numbers.
_MOST_SWEEPS = 100
_TOLERANCE = 0.005


@composite
def svm_kernel(
    x: Value, vectors: Value, *, kind: str, gamma: float = 1.0, offset: float = 0.0, degree: float = 1.0
) -> Value:
    """The linear, polynomial, rbf or sigmoid kernel between each row of x and each row of `vectors`."""
    check(kind in ("linear", "polynomial", "rbf", "sigmoid"), f"there is no kernel {kind!r}")
    check(x.rank == vectors.rank == 2, "the rows and the support vectors must be matrices")
    x = tensor.conform(x, (x.shape[0], vectors.shape[1]), "a row has {} features, but the model needs {}")
    if kind == "rbf":
        # Expanding the square into a matrix product would cancel away the digits of features far from 0.
        difference = unsqueeze(x, axes=[1]) - vectors
        return arith.exp(reduce(difference * difference, combine="add", axes=[2]) * -gamma)
    products = contracted(x, vectors, "rf,vf->rv")
    if kind == "linear":
        return products
    scaled = products * gamma + offset
    return arith.tanh(scaled) if kind == "sigmoid" else arith.pow_(scaled, degree)


def _row_sums(x: Value) -> Value:
    return reduce(x, combine="add", axes=[1], keep_dims=True)


@composite
def couple_pairs(wins: Value) -> Value:
    """The probability of each class, from `wins[row, i, j]`, that of class i against j, as LIBSVM finds it.

    That is the second method of Wu, Lin and Weng (2004), which minimises p'Qp one class at a time.
    """
    check(wins.rank == 3 and wins.shape[1] == wins.shape[2], "expected a square matrix for each row")
    rows, classes, _ = wins.shape
    is_diagonal = equal(positions([classes, classes], 0), positions([classes, classes], 1))
    losses = where(is_diagonal, 0, tensor.permute(wins, [0, 2, 1]))
    diagonal = reduce(losses * losses, combine="add", axes=[2])
    q = where(is_diagonal, unsqueeze(diagonal, axes=[2]), -losses * wins)
    first = arith.scalar(0, I64)

    def improve(step: Value, p: Value, qp: Value) -> list[Value]:
        k = tensor.to_dim(step)
        change = (_row_sums(p * qp) - slice_axis(qp, 1, k, 1)) / slice_axis(diagonal, 1, k, 1)
        p = where(equal(positions([classes], 0), step), p + change, p)
        qp = qp + change * tensor.reshape(slice_axis(q, 1, k, 1), shape=[rows, classes])
        return [step + 1 < classes, step + 1, p / (1 + change), qp / (1 + change)]

    def sweep(count: Value, p: Value) -> list[Value]:
        qp = reduce(q * unsqueeze(p, axes=[1]), combine="add", axes=[2])
        error = reduce(abs(qp - _row_sums(p * qp)), combine="max", axes=[1], keep_dims=True)
        is_settled = error * classes < _TOLERANCE
        improved = flow.while_(first < classes, [first, p, qp], improve)[1]
        goes_on = ~reduce(is_settled, combine="min") & (count + 1 < _MOST_SWEEPS)
        return [goes_on, count + 1, where(is_settled, p, improved)]

    even = tensor.broadcast_to(arith.scalar(1, wins.dtype) / classes, [rows, classes])
    return flow.while_(first < classes, [first, even], sweep)[1]
