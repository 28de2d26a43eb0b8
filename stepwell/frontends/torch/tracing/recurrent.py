"""Tracing recurrent layers for sequences of any length.

PyTorch finds their results' shapes by going through every step, which is slow and fixes the length.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

_KEY = torch._C.DispatchKey.CompositeImplicitAutograd


def _shapes_only(stepwise: Any) -> Any:
    def layer(x: torch.Tensor, hx: Any, *rest: Any) -> Any:
        if not is_fake(x):
            return stepwise(x, hx, *rest)
        *_, is_bidirectional, is_batch_first = rest
        states: Sequence[torch.Tensor] = [hx] if isinstance(hx, torch.Tensor) else hx
        steps, batch = x.shape[int(is_batch_first)], x.shape[1 - is_batch_first]
        outputs = x.new_empty(steps, batch, states[0].shape[2] * (1 + is_bidirectional))
        return outputs.transpose(0, int(is_batch_first)), *(x.new_empty(state.shape) for state in states)

    return layer


@contextlib.contextmanager
def any_length() -> Iterator[None]:
    ops = [getattr(torch.ops.aten, name).input for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")]
    kernels = {op: op.py_kernels[_KEY] for op in ops}

    def install(op: Any, kernel: Any) -> None:
        op.py_kernels[_KEY] = kernel
        op._dispatch_cache.clear()

    try:
        for op, kernel in kernels.items():
            install(op, _shapes_only(kernel))
        yield
    finally:
        for op, kernel in kernels.items():
            install(op, kernel)
