"""Memory that compiled code writes its results in."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwell.runtime.program import aligned_bytes

Array = NDArray[Any]


class Block(NamedTuple):
    memory: NDArray[np.uint8]
    address: int

    @staticmethod
    def of(array: Array) -> Block:
        return Block(array.reshape(-1).view(np.uint8), array.ctypes.data)

    @staticmethod
    def empty(count: int) -> Block:
        return Block.of(aligned_bytes(count))

    @staticmethod
    def adopting(address: int, count: int) -> Block:
        """Memory from C's allocator, which is freed with the last array that uses it."""
        return Block(np.asarray(_Allocation(address, count)), address)

    def tensor(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        return self.memory[: math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)


class _Allocation:
    _free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))

    def __init__(self, address: int, count: int) -> None:
        self.address = address
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (count,),
            "typestr": "|u1",
        }

    def __del__(self) -> None:
        self._free(self.address)
