"""PyTorch's tensors, which share memory and can be written, on top of values, which cannot."""

from __future__ import annotations

from collections.abc import Callable

from stepwell.dialects import tensor
from stepwell.errors import UnsupportedError
from stepwell.ir import Value


class Tensor:
    """One that has memory of its own."""

    def __init__(self, value: Value) -> None:
        self._value = value
        self.is_written = False
        self.sealed_by: str | None = None
        """An op whose result shares this memory in PyTorch, but not here."""

    @property
    def base(self) -> Tensor:
        """The tensor whose memory this one uses."""
        return self

    def read(self) -> Value:
        return self._value

    def write(self, value: Value) -> None:
        if self.sealed_by is not None:
            raise UnsupportedError(
                f"a tensor that shares its memory through {self.sealed_by} cannot be written"
            )
        self._value = value
        self.is_written = True

    def select(self, of_base: Value) -> Value:
        """The part that this tensor shows of a value with its base's shape."""
        return of_base

    def keeps_order(self) -> bool:
        """Whether it has all the elements of its base, in their order."""
        return True


class View(Tensor):
    """One that shows elements of another. The op that made it is applied again after that one is written.

    Applied to the positions of the base's elements, the same op tells where a write belongs.
    """

    def __init__(self, value: Value, parent: Tensor, op: Callable[[Value], Value], is_reshape: bool) -> None:
        super().__init__(value)
        self._parent = parent
        self._op = op
        self._is_reshape = is_reshape
        self._base = parent.base
        self._read_from = self._base.read()

    @property
    def base(self) -> Tensor:
        return self._base

    def read(self) -> Value:
        if self._read_from is not self._base.read():
            self._read_from = self._base.read()
            self._value = self._op(self._parent.read())
        return self._value

    def write(self, value: Value) -> None:
        old = self._base.read()
        if value.dtype != old.dtype:
            raise UnsupportedError(
                f"a tensor of {old.dtype} cannot be written through a view of {value.dtype}"
            )
        updated = value
        if not self.keeps_order():
            places = self.select(tensor.reshape(tensor.iota(size=old.size), shape=old.shape))
            updated = tensor.scatter(tensor.reshape(old, shape=[old.size]), value, places, axes=[None])
        self._base.write(tensor.reshape(updated, shape=old.shape))
        self._read_from = self._base.read()
        self._value = value

    def select(self, of_base: Value) -> Value:
        return self._op(self._parent.select(of_base))

    def keeps_order(self) -> bool:
        return self._is_reshape and self._parent.keeps_order()
