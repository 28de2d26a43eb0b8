"""Matrix products."""

from __future__ import annotations

import string
from collections.abc import Sequence

from stepwell.dialects import arith, tensor
from stepwell.dialects.define import building_block, check
from stepwell.dialects.nn.elementwise import widened
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import is_half

__all__ = ["einsum", "matmul"]

# Labels that no equation can hold, for the axes that an ellipsis stands for.
_BATCH_LABELS = [chr(code) for code in range(0x3B1, 0x3B1 + 32)]


def contracted(a: Value, b: Value, spec: str) -> Value:
    """`tensor.contract`, with 16-bit floats summed in float32."""
    check(a.dtype == b.dtype, f"{a.dtype} cannot be multiplied with {b.dtype}")
    result = tensor.contract(widened(a), widened(b), spec=spec)
    return arith.cast(result, a.dtype) if is_half(a.dtype) else result


@building_block
def matmul(a: Value, b: Value) -> Value:
    """NumPy's matmul. 8- and 16-bit integers sum to int32."""
    check(a.rank > 0 and b.rank > 0, "a scalar is not a matrix")
    message = "the left operand has {} columns and the right one {} rows"
    inner = b.shape[-min(b.rank, 2)]
    a = tensor.conform(a, (*a.shape[:-1], inner), message)
    left = "...mk" if a.rank > 1 else "k"
    right = "...kn" if b.rank > 1 else "k"
    return _einsum([a, b], f"{left},{right}->...{'m' * (a.rank > 1)}{'n' * (b.rank > 1)}")


@building_block
def einsum(*operands: Value, equation: str) -> Value:
    """NumPy's einsum. Operands are contracted from left to right."""
    return arith.cast(_einsum(operands, equation.replace(" ", "")), operands[0].dtype)


def _einsum(operands: Sequence[Value], equation: str) -> Value:
    terms, out = _parse(equation, [x.rank for x in operands])
    sizes: dict[str, Dim] = {}
    for x, labels in zip(operands, terms, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            sizes[label] = dims.broadcast(sizes.get(label, 1), size)
    factors = [_distinct_axes(x, labels, sizes) for x, labels in zip(operands, terms, strict=True)]
    result, held = factors[0]
    for position, (x, labels) in enumerate(factors[1:], 2):
        later = out + "".join(labels for _, labels in factors[position:])
        result, held = _summed(result, held, later + labels)
        x, labels = _summed(x, labels, later + held)
        kept = "".join(dict.fromkeys(label for label in later if label in held + labels))
        result = contracted(result, arith.cast(x, result.dtype), _in_ascii(f"{held},{labels}->{kept}"))
        held = kept
    result, held = _summed(result, held, out)
    return tensor.spread(result, [sizes[label] for label in out], [out.index(label) for label in held])


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    inputs, arrow, out = equation.partition("->")
    written = inputs.split(",")
    check(len(written) == len(ranks), f"the equation {equation!r} does not have {len(ranks)} operands")
    letters = (inputs + out).replace("...", "").replace(",", "")
    check(set(letters) <= set(string.ascii_letters), f"the equation {equation!r} holds more than letters")
    spare = [rank - len(term.replace("...", "")) for term, rank in zip(written, ranks, strict=True)]
    fits = [n == 0 or (n > 0 and term.count("...") == 1) for term, n in zip(written, spare, strict=True)]
    check(all(fits), f"the equation {equation!r} does not fit the operands' ranks")
    batch = "".join(_BATCH_LABELS[: max(spare)])
    terms = [term.replace("...", batch[len(batch) - n :]) for term, n in zip(written, spare, strict=True)]
    if not arrow:
        out = "..." + "".join(sorted(label for label in letters if letters.count(label) == 1))
    out = out.replace("...", batch)
    check(len(set(out)) == len(out) and set(out) <= set("".join(terms)), f"{equation!r} has a wrong output")
    return terms, out


def _distinct_axes(x: Value, labels: str, sizes: dict[str, Dim]) -> tuple[Value, str]:
    """x with one axis for each label: the diagonal where one repeats, and none where x is broadcast."""
    shape = [1 if n == 1 else sizes[label] for label, n in zip(labels, x.shape, strict=True)]
    x = tensor.broadcast_to(x, shape)
    spanned = (label for label, n in zip(labels, shape, strict=True) if n == sizes[label])
    kept = "".join(dict.fromkeys(spanned))
    if kept == labels:
        return x, labels
    index = [0 if n == 1 else dims.index(kept.index(label)) for label, n in zip(labels, x.shape, strict=True)]
    return tensor.view(x, shape=[sizes[label] for label in kept], index=index), kept


def _summed(x: Value, labels: str, needed: str) -> tuple[Value, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    kept = "".join(label for label in labels if label in needed)
    return (tensor.reduce(x, axes=axes, combine="add") if axes else x), kept


def _in_ascii(spec: str) -> str:
    free = (letter for letter in "bcdefghij" + string.ascii_letters[::-1] if letter not in spec)
    return spec.translate({ord(label): next(free) for label in _BATCH_LABELS if label in spec})
