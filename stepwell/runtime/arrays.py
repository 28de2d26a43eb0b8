"""Checking the arrays that a caller gives, and putting them in the form that compiled code reads."""

from __future__ import annotations

import sys
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.errors import InputError, quoted
from stepwell.runtime.spec import TensorSpec, described, dtype_called


class UnequalSizes(InputError):
    """Two axes whose dims have one name differ in size."""


def _as_array(given: Any) -> NDArray[Any]:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(given, torch.Tensor):
        return np.asarray(given)
    # Torch itself hands over neither a tensor that tracks gradients nor bfloat16.
    if given.dtype == torch.bfloat16:
        return np.asarray(given.detach().view(torch.int16)).view(dtype_called("bfloat16"))
    return np.asarray(given.detach())


def as_dtype(given: Any, dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """A dense, aligned array of this dtype. float64 is narrowed, and so are integers that fit."""
    try:
        array = _as_array(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"input {quoted(name)} is not an array: {error}") from None
    if array.dtype.newbyteorder("=") != dtype:
        is_plain_python = not hasattr(given, "dtype")
        if dtype.kind in "iu" and array.dtype.kind in "iu":
            limits = np.iinfo(dtype)
            fits = array.size == 0 or limits.min <= int(array.min()) <= int(array.max()) <= limits.max
        elif dtype.kind in "fV":
            fits = array.dtype.name == "float64" or (is_plain_python and array.dtype.kind in "iu")
        else:
            fits = False
        if not fits and not (is_plain_python and array.size == 0):
            detail = " with values that do not fit" if {dtype.kind, array.dtype.kind} <= {"i", "u"} else ""
            raise InputError(f"input {quoted(name)} must be {dtype.name}, but is {array.dtype.name}{detail}")
    try:
        with np.errstate(over="ignore"):
            return np.require(array, dtype, ["C", "A"])
    except MemoryError:
        raise InputError(f"input {quoted(name)} is too large to copy: {list(array.shape)}") from None


def ordered_inputs(
    specs: Sequence[TensorSpec],
    given: Mapping[str, Any],
    aliases: Mapping[str, str],
    loose: Container[str] = (),
) -> list[NDArray[Any]]:
    """The arrays for these inputs, in their order, with dtypes converted and shapes checked.

    Dims of one name must be equal, unless the name is `loose`.
    """
    if not isinstance(given, Mapping):
        raise InputError(f"inputs must be a dict from names to arrays, not {type(given).__name__}")
    names = [spec.name for spec in specs]
    named = {name if name in names else aliases.get(name, name): value for name, value in given.items()}
    listing = "its inputs are " + ", ".join(map(quoted, names)) if names else "it has no inputs"
    if unknown := [name for name in named if name not in names]:
        raise InputError(f"the model has no input {quoted(str(unknown[0]))}; {listing}")
    if len(named) < len(given):
        raise InputError("one input is given twice, under two of its names")
    if missing := [spec for spec in specs if spec.name not in named]:
        raise InputError("missing input " + ", ".join(f"{quoted(s.name)} ({described(s)})" for s in missing))
    arrays = [as_dtype(named[spec.name], np.dtype(spec.dtype), spec.name) for spec in specs]
    _check_shapes(specs, arrays, loose)
    return arrays


def sizes_by_name(specs: Sequence[TensorSpec], arrays: Sequence[NDArray[Any]]) -> dict[str, int]:
    """The size of each named dim in these inputs."""
    return {
        size: actual
        for spec, array in zip(specs, arrays, strict=True)
        for size, actual in zip(spec.shape or (), array.shape, strict=False)
        if isinstance(size, str)
    }


def _check_shapes(specs: Sequence[TensorSpec], arrays: Sequence[NDArray[Any]], loose: Container[str]) -> None:
    first_seen: dict[str, tuple[int, str]] = {}
    for spec, array in zip(specs, arrays, strict=True):
        if spec.shape is None:
            continue
        pairs = list(zip(spec.shape, array.shape, strict=False))
        if len(spec.shape) != array.ndim or any(isinstance(a, int) and a != b for a, b in pairs):
            name, found = quoted(spec.name), list(array.shape)
            raise InputError(f"input {name} must be {described(spec)}, but has the shape {found}")
        for size, actual in pairs:
            if isinstance(size, str) and size not in loose:
                earlier, source = first_seen.setdefault(size, (actual, spec.name))
                if earlier != actual:
                    raise UnequalSizes(
                        f"the dim {quoted(size)} is {earlier} in input {quoted(source)}, "
                        f"but {actual} in input {quoted(spec.name)}"
                    )
