"""Measures what `weights=` does to a model's size and to its outputs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepwell.debug.cases import Case
from stepwell.debug.rounding import largest_error
from stepwell.ir import Array
from stepwell.ir.types import F64


class Change(NamedTuple):
    output: str
    largest: float
    """As a share of the output's range, or in steps if it has integers."""
    rms: float
    """The root mean square of the change, as a share of the output's own."""


@dataclass(frozen=True)
class Narrowing:
    bytes_before: int
    bytes_after: int
    changes: list[Change]

    @staticmethod
    def between(before: Case, after: Case) -> Narrowing:
        outputs = zip(before.module.main["outputs"], before.expected, after.expected, strict=True)
        return Narrowing(_stored_bytes(before), _stored_bytes(after), [_change(*each) for each in outputs])


def _stored_bytes(case: Case) -> int:
    """The size of the constants once they are packed, less the padding of panels."""
    blobs = {op["value"] for op in case.body.walk() if op.name == "tensor.constant"}
    return sum(blob.array.nbytes // 2 if _fits_four_bits(blob.array) else blob.array.nbytes for blob in blobs)


def _fits_four_bits(array: Array) -> bool:
    return array.dtype == np.int8 and array.size > 0 and int(array.max()) - int(array.min()) < 16


def _change(name: str, old: Array, new: Array) -> Change:
    if old.shape != new.shape:
        return Change(name, math.inf, math.inf)
    x, y = old.astype(F64), new.astype(F64)
    is_finite = np.isfinite(x)
    apart, size = np.linalg.norm(y[is_finite] - x[is_finite]), np.linalg.norm(x[is_finite])
    with np.errstate(all="ignore"):
        return Change(name, largest_error([new], [old]), float(apart and apart / size))
