"""Each case gives a module or a function, and its runs. Axes that differ among the runs are dynamic.

All their ops have converters, so that the files are read without PyTorch.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn, randint, randn
from torch.nn import functional as F

CASES = {}


class Case(NamedTuple):
    build: Callable
    tolerance: float = 1e-4
    is_decomposed: bool = False
    refuse: tuple = ()
    """Words of the error for every run but the first, which is traced."""


def case(**options):
    def add(build):
        CASES[build.__name__] = Case(build, **options)

    return add


class Function(nn.Module):
    """A function as a module. It is given the layers first, if there are any."""

    def __init__(self, function, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.forward = functools.partial(function, *self.layers)
        self.eval()


def with_statistics(norm):
    for tensor in (*norm.parameters(), norm.running_mean, norm.running_var):
        tensor.uniform_(0.5, 1.5)
    return norm


def residual_block():
    def block(stem, branch, head, x):
        x = stem(x)
        y = branch(x)
        y += x
        return head(F.relu(y, inplace=True))

    stem = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1), with_statistics(nn.BatchNorm2d(8)), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    )
    branch = nn.Sequential(nn.Conv2d(8, 8, 3, padding="same", groups=4), nn.GroupNorm(2, 8), nn.Hardswish())
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 5))
    return Function(block, stem, branch, head), [{"x": randn(2, 3, 16, 20)}, {"x": randn(1, 3, 23, 13)}]


@case()
def residual_block_in_place():
    """A ResNet's in-place sums and activations, with a dynamic batch and image size."""
    return residual_block()


@case(is_decomposed=True)
def residual_block_core_aten():
    """The same network after `run_decompositions`."""
    return residual_block()


@case()
def attention_masks_and_groups():
    """Grouped heads, causal, boolean and added masks, and queries that see no key."""

    def attend(q, k, v, mask):
        shared = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        added = torch.zeros_like(mask, dtype=q.dtype).masked_fill(~mask, -torch.inf)
        return shared, *(F.scaled_dot_product_attention(q[:, :2], k, v, m, scale=0.3) for m in (mask, added))

    def run(queries, keys):
        mask = randn(queries, keys) > -0.5
        mask[1] = False
        return {
            "q": randn(2, 4, queries, 8),
            "k": randn(2, 2, keys, 8),
            "v": randn(2, 2, keys, 6),
            "mask": mask,
        }

    return attend, [run(5, 7), run(9, 3)]


@case()
def transformer_layer():
    """PyTorch's own encoder layer, after an embedding, at three lengths."""

    def encode(embedding, layer, norm, ids):
        return {"hidden": norm(layer(embedding(ids)))}

    layer = nn.TransformerEncoderLayer(16, 4, 32, activation="gelu", batch_first=True)
    runs = [{"ids": randint(30, shape)} for shape in ((2, 5), (3, 9), (1, 1))]
    return Function(encode, nn.Embedding(30, 16), layer, nn.RMSNorm(16)), runs


@case()
def recurrent_layers():
    """Stacked and bidirectional LSTM, GRU and Elman layers."""

    def run(lstm, gru, rnn, x):
        return lstm(x), gru(x), rnn(x)

    layers = (
        nn.LSTM(4, 5, num_layers=2, bidirectional=True, batch_first=True),
        nn.GRU(4, 3, bidirectional=True),
        nn.RNN(4, 3, num_layers=2, nonlinearity="relu", bias=False),
    )
    return Function(run, *layers), [{"x": randn(3, 6, 4)}]


@case()
def resizing():
    """Interpolation by size and by factor, and a transposed convolution, on images of any size."""

    def resize(layer, x):
        return (
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, scale_factor=1.7, mode="nearest-exact"),
            F.interpolate(x, scale_factor=(0.6, 1.5), mode="bilinear"),
            F.interpolate(x, size=(5, 13), mode="bicubic", align_corners=True),
            F.interpolate(x, size=(4, 3), mode="bilinear", antialias=True),
            layer(x),
        )

    layer = nn.ConvTranspose2d(2, 3, 3, stride=2, padding=1, output_padding=1)
    return Function(resize, layer), [{"x": randn(1, 2, 10, 8)}, {"x": randn(1, 2, 7, 11)}]


@case()
def writes_through_views():
    """A write shows in every view of the same memory, and in no copy."""

    def write(x):
        y = x.clone()
        row, flat, turned = y[1], y.view(-1), y.t()
        copied, kept = turned.reshape(-1), y.contiguous()
        same, widened = y.to(torch.float32), y.to(torch.float64)
        turned[2].mul_(3)
        y[:, ::2] += 1
        row.neg_()
        y.diagonal().zero_()
        y.chunk(2, dim=1)[1].clamp_(max=0.5)
        copied.add_(100)
        y[y < -1] = 7
        return y, row, flat, copied, kept, same, widened

    return write, [{"x": randn(4, 6)}, {"x": randn(7, 6)}]


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("recent", torch.zeros(4, 3))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        self.recent.index_copy_(0, self.calls.view(1) % 4, x.mean(0, keepdim=True))
        self.recent[:, 0] *= 0.5
        self.calls += 1
        return self.norm(x), self.norm.running_var + self.recent.sum(0), self.calls * 2


@case()
def buffers_are_state():
    """Buffers that are written directly, through a view, and by a batch norm in training."""
    return Averaging(), [{"x": randn(5, 3)} for _ in range(6)]


@case(is_decomposed=True)
def buffers_are_state_core_aten():
    """The same, with the writes made outputs by `run_decompositions`."""
    return Averaging(), [{"x": randn(5, 3)} for _ in range(6)]


@case(tolerance=1e-3)
def type_promotion():
    """Tensors with axes overrule those without, and those overrule numbers, within each category."""

    def mix(small, whole, half, flag, wide):
        return (
            *(small + 200, small * whole, small / 2, small + wide, half * wide, half + whole, whole * 0.5),
            *(flag + flag, flag * 3, flag.sum(), small.sum(), whole.sqrt(), torch.where(flag, small, 2.5)),
            *(half == wide, whole > 1.5, small < whole, whole // -3, whole % -3, torch.cat([small, half])),
        )

    inputs = {
        "small": torch.tensor([1, 100, 255], dtype=torch.uint8),
        "whole": torch.tensor([7, 2, 300], dtype=torch.int32),
        "half": torch.tensor([0.1, 2.5, -3], dtype=torch.float16),
        "flag": torch.tensor([True, False, True]),
        "wide": torch.tensor(0.1, dtype=torch.float64),
    }
    return mix, [inputs]


@case()
def sizes_from_data():
    """Masks, `nonzero`, `unique` and `item`, with results that may be empty."""

    def select(x, counts):
        kept = x[x[:, 0] > 0]
        longest = counts.max().item()
        torch._check(longest >= 0)
        grid = torch.arange(longest) < counts[:, None]
        return kept * 2, kept.sum(0), (x > 1).nonzero(), counts.unique(), grid, x * x.max().item()

    runs = [
        {"x": randn(6, 3), "counts": randint(5, (4,))},
        {"x": -randn(3, 3).abs(), "counts": randint(1, (4,))},
    ]
    return select, runs


@case()
def branches_and_loops():
    """`cond` on data and on a size, and a `while_loop` that uses a layer."""

    def flow(layer, x):
        y = torch.cond(x.sum() > 0, lambda x: layer(x), lambda x: x.sin(), (x,))
        y = torch.cond(x.shape[0] > 3, lambda y: y * 2, lambda y: y - 1, (y,))
        start = torch.zeros((), dtype=torch.int64)
        return torch.while_loop(
            lambda i, y: y.abs().sum() < 50, lambda i, y: (i + 1, y * 2 + layer(y)), (start, y)
        )

    return Function(flow, nn.Linear(4, 4)), [{"x": randn(5, 4).abs()}, {"x": -randn(2, 4).abs()}]


@case()
def advanced_indexing():
    """Index arrays side by side and apart, masks, and sums into repeated places."""

    def index(x, rows, columns):
        y = x.clone()
        y[rows, :, columns] = -x[rows, :, columns]
        sums = torch.zeros_like(x).index_put_((rows,), x[:3], accumulate=True)
        return x[:, rows[:, None], columns], x[rows, :, columns], y, sums, x[:, x[0, :, 0] > 0]

    return index, [
        {"x": randn(4, 5, 6), "rows": torch.tensor([0, -1, 0]), "columns": torch.tensor([2, 5, -3])}
    ]


@case()
def embedding_bags():
    """Each mode, with an empty bag, and a padding index that counts from the end."""

    def bags(table, ids, offsets):
        options = [{"mode": "sum"}, {"mode": "mean", "padding_idx": 1}, {"mode": "max", "padding_idx": -1}]
        return [F.embedding_bag(ids, table, offsets, **given) for given in options]

    ids, offsets = torch.tensor([4, 1, 0, 4, 2, 1, 4]), torch.tensor([0, 3, 3, 6])
    return bags, [{"table": randn(5, 3), "ids": ids, "offsets": offsets}]


@case()
def complex_rotations():
    """Rotary positions written with complex numbers."""

    def rotate(x, angles):
        turns = torch.polar(torch.ones_like(angles), angles)
        turned = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2)) * turns[: x.shape[0]]
        return (
            torch.view_as_real(turned).flatten(-2),
            (turned / (turns[:1] + 2j)).abs(),
            turned.conj().imag * 1,
        )

    return rotate, [{"x": randn(n, 8), "angles": randn(9, 4)} for n in (5, 3)]


@case(refuse=("exported only for", "% 2"))
def guard_on_a_size():
    """Python code took one way for an even length, so an odd one must not run."""
    return (lambda x: x + 1 if x.shape[0] % 2 == 0 else x - 1), [{"x": randn(6)}, {"x": randn(7)}]


@case(refuse=("exported only for x.size()[0] > 4", "x.size()[0] is 3"))
def range_of_a_size():
    """Python code took one way for more than four rows."""
    return (lambda x: x + 1 if x.shape[0] > 4 else x - 1), [{"x": randn(6)}, {"x": randn(3)}]


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 4)

    def forward(self, ids):
        return self.table(ids)


@case(refuse=("table/embedding at models.py:", "index 10 is out of range"))
def index_out_of_range():
    """The error names the layer and its line."""
    runs = [{"ids": torch.tensor([1, 2])}, {"ids": torch.tensor([1, 10])}]
    return Lookup(), runs
