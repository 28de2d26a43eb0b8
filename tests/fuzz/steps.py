"""The steps that random graphs grow by. Each takes a sample and one of its tensors, and gives another."""

import functools
import math

import numpy as np

from stepwell.dialects import arith, flow, nn, shapes, tensor
from stepwell.dialects.define import replaced
from stepwell.ir import dims
from stepwell.ir.types import (
    BOOL,
    F16,
    F32,
    I8,
    I16,
    I32,
    I64,
    U8,
    dtype_named,
    is_float,
    is_half,
    is_integer,
)
from tests.fuzz.graphs import COMMON_DTYPES, MOST_ELEMENTS, Sample, Tensor, derived, need, random_array

STEPS = []


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


# Elements


@step(4)
def unary(s, x):
    v = x.value
    if not is_float(v.dtype):
        return Tensor(s.pick([arith.not_] + [arith.neg, arith.abs_, nn.sign] * (v.dtype != BOOL))(v))
    exact = [arith.neg, arith.abs_, nn.relu] + [arith.floor, arith.round_, nn.sign] * x.is_exact
    if s.chance(0.4):
        return derived(s.pick(exact)(v), x)
    smooth = (arith.tanh, arith.erf, arith.erfc, arith.sin, nn.sigmoid, nn.gelu, nn.silu, nn.hard_swish)
    bounded = (lambda v: arith.sqrt(abs(v) + 1), lambda v: arith.log(v * v + 1), lambda v: arith.exp(-abs(v)))
    return Tensor(s.pick(smooth + bounded)(v), False)


@step(8)
def binary(s, x):
    dtype, y = x.value.dtype, s.partner(x)
    a, b = s.shuffled([x.value, y.value])
    if s.chance(0.2):
        b = arith.scalar(s.pick((0, 1) if dtype == BOOL else (0, 1, 2, 3, 4)), dtype)
    if s.chance(0.2):
        return derived(s.pick((arith.maximum, arith.minimum))(a, b), x, y)
    if is_float(dtype):
        options = (arith.add, arith.add, arith.sub, arith.mul, arith.mul, lambda a, b: a / (abs(b) + 0.5))
    else:
        options = (arith.and_, arith.or_, arith.xor)
    if is_integer(dtype):
        options += (arith.add, arith.sub, arith.mul) * 3 + (arith.div, arith.rem, arith.pow_)
        options += (arith.shift_left, arith.shift_right)
    return derived(s.pick(options)(a, b), x, y, rounds=True)


@step(2)
def select(s, x):
    y, z = s.partner(x), s.like(x.value.dtype, x.value.shape)
    if not (x.is_exact and y.is_exact):
        return derived(arith.where(s.partner(x, BOOL).value, x.value, y.value), x, y)
    holds = s.pick((arith.less, arith.less_equal, arith.equal))(x.value, y.value)
    return Tensor(holds) if s.chance(0.3) else derived(arith.where(holds, z.value, y.value), z)


@step(3)
def cast(s, x):
    v, dtype = x.value, s.pick(COMMON_DTYPES)
    need(x.is_exact or is_float(dtype))
    if is_float(v.dtype) and is_integer(dtype):
        v = arith.minimum(arith.maximum(v, 0 if dtype.kind == "u" else -100), 100)
    elif is_integer(v.dtype) and is_float(dtype):
        v = arith.rem(v, 17)
    return derived(arith.cast(v, dtype), x)


@step(1)
def add_position(s, x):
    need(x.value.dtype != BOOL and not is_half(x.value.dtype))
    positions = nn.positions(x.value.shape, s.axis(x), x.value.dtype)
    return derived(
        x.value + positions * arith.scalar(s.pick(x.value.shape) % 5, x.value.dtype), x, rounds=True
    )


@step(2)
def measure(s, x):
    """Arithmetic on a shape, which the compiler works out in dims and the evaluator in numbers."""
    need(x.value.rank)
    dtype = s.pick((I32, I64))
    found = [nn.shape_of(x.value, dtype), tensor.constant(s.rng.integers(-3, 9, x.value.rank), dtype)]
    for _ in range(s.pick((1, 2, 4))):
        a, b = s.shuffled([found[0], s.pick(found)])
        options = (
            *(arith.add, arith.sub, arith.maximum, arith.minimum),
            lambda a, b: a * arith.minimum(abs(b), 5),
            lambda a, b: a / (abs(b) + 1),
            lambda a, b: arith.rem(a, abs(b) + 1),
            lambda a, b: arith.where((a < b) | ~arith.cast(b, BOOL), a, -b),
            lambda a, b: arith.where(arith.equal(a, b) & (b <= 4), 7, nn.flip(a, axes=[0])),
            lambda a, b: a - nn.reduce(b, combine=s.pick(("add", "max", "min"))),
        )
        found.insert(0, s.pick(options)(a, b))
    if s.chance(0.5):  # dims are taken not to wrap, so later steps get a dtype that never holds them
        return Tensor(arith.cast(found[0], I16))
    stop = s.pick(shapes.dims_of(found[0]))
    return derived(nn.slice_(x.value, axes=[s.axis(x)], starts=[None], stops=[stop]), x)


# Movement


@step(1)
def enlarge(s, x):
    v, axes = x.value, s.some(range(x.value.rank))[:2] or [s.axis(x)]
    mode = "linear" if is_float(v.dtype) and s.chance(0.5) else "nearest"
    result = nn.resize(v, axes=axes, sizes=[v.shape[axis] * 2 for axis in axes], mode=mode)
    return derived(result, x, rounds=mode == "linear")


@step(4)
def transpose(s, x):
    return derived(nn.transpose(x.value, order=s.shuffled(range(x.value.rank))), x)


@step(4)
def reshape(s, x):
    shape = list(x.value.shape)
    for _ in range(s.pick((1, 1, 2, 3))):
        axis = s.random.randint(0, len(shape))
        if s.chance(0.5):
            shape[axis : axis + 2] = [dims.product(shape[axis : axis + 2])]
        elif axis < len(shape):
            factor = s.pick([n for n in (1, 2, 3, 4, 5, 8, 16) if dims.mod(shape[axis], n) == 0])
            shape[axis : axis + 1] = s.shuffled([factor, shape[axis] // factor])
    if s.chance(0.25):
        shape = s.shuffled(shape)
    return derived(nn.reshape(x.value, shape=shape), x)


@step(3)
def slice_(s, x):
    axes = s.some(range(x.value.rank)) or [s.axis(x)]
    steps = [s.pick((1, 1, 1, 2, 3, -1, -2)) for _ in axes]
    ends = [
        (s.pick((None, None, 1, 2, -9)), s.pick((None, None, -1, 5, 16)))[:: 1 if n > 0 else -1]
        for n in steps
    ]
    if s.is_dynamic and s.chance(0.2):
        ends[0] = (tensor.to_dim(s.input(I8, ()), signed=True) % 5 - 1, None)
    starts, stops = zip(*ends, strict=True)
    return derived(nn.slice_(x.value, axes=axes, starts=starts, stops=stops, steps=steps), x)


@step(2)
def repeat(s, x):
    v = x.value
    if s.chance(0.5):
        return derived(nn.tile(v, repeats=[s.size(3) if s.chance(0.4) else 1 for _ in v.shape]), x)
    v = nn.unsqueeze(v, axes=[s.random.randint(0, v.rank)])
    return derived(nn.broadcast_to(v, shape=[s.size(17) if size == 1 else size for size in v.shape]), x)


@step(3)
def pad(s, x):
    v = x.value
    low, high = ([s.pick((0, 0, 0, 1, 2)) if s.chance(0.95) else s.size(9) for _ in v.shape] for _ in "lh")
    mode = s.pick(("constant",) * 6 + ("edge", "wrap", "reflect", "symmetric"))
    need(mode == "constant" or (s.is_known(v.size) and min(s.values(v.size)) > 0))
    return derived(nn.pad(v, low=low, high=high, mode=mode, fill=s.pick((0, 1))), x)


@step(4)
def concat(s, x):
    v, axis, parts = x.value, s.axis(x), [x]
    rest = (v.dtype, v.rank, replaced(v.shape, axis))
    old = [y for y in s.pool if (y.value.dtype, y.value.rank, replaced(y.value.shape, axis)) == rest]
    for _ in range(s.pick((1, 1, 2, 3))):
        parts.append(s.pick(old) if s.chance(0.6) else s.new(v.dtype, replaced(v.shape, axis, s.size(17))))
    return derived(nn.concat(*(part.value for part in s.shuffled(parts)), axis=axis), *parts)


# Reductions


@step(5)
def reduce(s, x):
    combine, axes = s.combiner(x), s.some(range(x.value.rank)) or [s.axis(x)]
    keep = s.chance(0.5)
    total = nn.reduce(x.value, combine=combine, axes=axes, keep_dims=keep)
    if keep and combine == "add" and s.chance(0.6):
        total = x.value - total
    return derived(total, x, rounds=combine == "add")


@step(2)
def normalize(s, x):
    need(is_float(x.value.dtype))
    function = s.pick((nn.softmax, nn.log_softmax, lambda v, axis: nn.layer_norm(v, axis=axis, epsilon=0.1)))
    return Tensor(function(x.value, axis=s.axis(x)), False)


@step(1)
def scan(s, x):
    combine = s.combiner(x)
    result = nn.cumulate(
        x.value, combine=combine, axis=s.axis(x), exclusive=s.chance(0.3), reverse=s.chance(0.3)
    )
    return derived(result, x, rounds=combine == "add")


@step(2)
def sort(s, x):
    need(x.is_exact)
    axis = s.axis(x)
    size = x.value.shape[axis]
    if s.chance(0.3) and s.is_known(size) and min(s.values(size)) > 0:
        return Tensor(nn.arg_reduce(x.value, combine=s.pick(("max", "min")), axis=axis, last=s.chance(0.5)))
    k = dims.minimum(size, s.pick((3, 1000)))
    return Tensor(s.pick(nn.top_k(x.value, k=k, axis=axis, largest=s.chance(0.5))))


# Products


def factor(s, x):
    """x as an operand of a product."""
    need(x.value.dtype != BOOL and s.most(x.value.size) <= MOST_ELEMENTS // 4)
    return x.value


def with_epilogue(s, result, axis):
    """Scales and shifts by channel, as the normalisation after a layer leaves them."""
    for _ in range(s.pick((0, 0, 1, 2, 3))):
        shape = [result.shape[axis], *[1] * (result.rank - 1 - axis % result.rank)] if s.chance(0.7) else []
        result = s.pick((arith.add, arith.mul, arith.sub))(result, s.new(result.dtype, shape, True).value)
    return result


@step(5)
def matmul(s, x):
    v = factor(s, x)
    need(v.rank)
    batch = [size if s.chance(0.7) else 1 for size in v.shape[:-2]] if s.chance(0.4) else []
    columns = s.size(MOST_ELEMENTS // max(s.most(dims.product(v.shape[:-1])), 1))
    if s.chance(0.7):
        y = s.like(v.dtype, [*batch, v.shape[-1], columns])
        result = nn.matmul(v, y.value)
    else:
        y = s.like(v.dtype, [*batch, columns, v.shape[-1]])
        result = nn.matmul(v, nn.move_axis(y.value, -1, -2))
    return derived(with_epilogue(s, result, -1), x, y, rounds=True)


@step(3)
def einsum(s, x):
    v = factor(s, x)
    sizes = dict(zip("abcdef", v.shape, strict=False))
    left, own = "".join(sizes), {label: s.size(33) for label in s.some("xy")}
    right = s.shuffled([*s.some(left), *own])
    y = s.like(v.dtype, [(sizes | own)[label] for label in right])
    need(s.most(v.size * dims.product(own.values())) <= 10 * MOST_ELEMENTS)
    out = s.shuffled([*(label for label in left if label not in right or s.chance(0.3)), *own])
    terms = s.shuffled([(v, left), (y.value, "".join(right))])
    equation = f"{terms[0][1]},{terms[1][1]}->{''.join(out)}"
    return derived(nn.einsum(terms[0][0], terms[1][0], equation=equation), x, y, rounds=True)


def window(s, v, channels_last):
    """A kernel, strides, dilations and padding with which at least one window fits."""
    space = v.shape[1:-1] if channels_last else v.shape[2:]
    if s.chance(0.4):
        kernel, strides, dilations = [s.pick((3, 3, 3, 1))] * len(space), [1] * len(space), [1] * len(space)
    else:
        kernel, strides, dilations = (
            [s.pick(options) for _ in space] for options in ((1, 2, 3, 3, 5), (1, 1, 2, 2, 3), (1, 1, 1, 2))
        )
    padding = []
    for size, taps, dilation in zip(space, kernel, dilations, strict=True):
        least, span = min(s.values(size)) if s.is_known(size) else 0, (taps - 1) * dilation + 1
        before = s.pick((span // 2, span // 2, 0))
        padding.append((before, max(s.pick((before, before, 0)), span - least - before)))
    return kernel, {
        "strides": strides,
        "dilations": dilations,
        "padding": padding,
        "channels_last": channels_last,
    }


@step(9)
def conv(s, x):
    v, channels_last = factor(s, x), s.chance(0.3)
    need(3 <= v.rank <= 5)
    channels = v.shape[-1 if channels_last else 1]
    need(isinstance(channels, int) and 0 < channels <= 130)
    groups = s.pick((1, 1, channels, s.pick([n for n in (1, 2, 3, 4) if channels % n == 0])))
    each = (
        s.pick((1, 1, 1, 2))
        if groups == channels > 1
        else s.pick((1, 3, 4, 8, 12, 16, 16, 20, 24, 32, 33, 64))
    )
    kernel, options = window(s, v, channels_last)
    need(s.most(v.size) * each * math.prod(kernel) <= 100 * MOST_ELEMENTS)
    if s.chance(0.15):
        need(s.is_known(v.size) and min(s.values(v.size)) > 0)
        weights = s.new(v.dtype, [channels, min(each, 8), *kernel], s.chance(0.85)).value
        del options["padding"]
        crop = [(s.pick((0, taps // 2)), s.pick((0, -1))) for taps in kernel]
        result = nn.conv_transpose(v, weights, groups=groups, crop=crop, **options)
    else:
        weights = s.new(v.dtype, [groups * each, channels // groups, *kernel], s.chance(0.85)).value
        result = nn.conv(v, weights, groups=groups, **options)
    return derived(with_epilogue(s, result, -1 if channels_last else 1), x, rounds=True)


@step(2)
def normalize_joined(s, x):
    """A group norm after a layer, as exporters write it."""
    v = conv(s, x).value
    need(is_float(v.dtype) and isinstance(v.shape[1], int))
    groups = s.pick([n for n in (1, 2, 4, v.shape[1]) if n and v.shape[1] % n == 0])
    joined = nn.reshape(v, shape=[v.shape[0], groups, dims.product([v.shape[1] // groups, *v.shape[2:]])])
    return Tensor(nn.reshape(nn.layer_norm(joined, axis=s.pick((1, 2)), epsilon=0.1), shape=v.shape), False)


@step(2)
def wide_conv(s, x):
    """The kind of layer that Winograd's method is for."""
    v = factor(s, x)
    need(v.rank == 4 and isinstance(v.shape[1], int) and 0 < v.shape[1] <= 130)
    v = arith.cast(v if is_float(v.dtype) else arith.rem(v, 17), F32)
    weights = s.new(F32, [s.pick((16, 24, 32, 33, 40, 64)), v.shape[1], 3, 3], True).value
    padding = [(s.pick((1, 1, 2)), s.pick((1, 2))) for _ in "hw"]
    need(s.is_known(v.size) and min(s.values(v.shape[2] * v.shape[3])) > 0)
    return Tensor(with_epilogue(s, nn.conv(v, weights, padding=padding), 1), False)


@step(4)
def quantized(s, x):
    """A layer on bytes less a zero point, either in integers or between dequantisations."""
    need(x.is_exact and x.value.rank and s.most(x.value.size) <= MOST_ELEMENTS // 8)
    v, dtype, is_real = x.value, s.pick((I8, U8)), s.chance(0.3)
    v = arith.cast(arith.minimum(arith.maximum(v * 80, -200), 200), I32) if is_float(v.dtype) else v
    stored = [arith.cast(v, dtype)]
    if 3 <= v.rank <= 5 and isinstance(v.shape[1], int) and v.shape[1] <= 130 and s.chance(0.7):
        kernel, options = window(s, v, False)
        groups = s.pick((1, 1, 1, v.shape[1] or 1))
        shape = [s.pick((3, 8, 17, 32)) if groups == 1 else groups, v.shape[1] // groups, *kernel]
        layer = functools.partial(nn.conv, groups=groups, **options)
    else:
        need(isinstance(v.shape[-1], int))
        shape, layer = [v.shape[-1], s.number(65)], nn.matmul
    weights = random_array(s.rng, s.pick((I8, I8, U8)), shape) >> s.pick((0, 1, 1))
    stored.append(tensor.constant(weights))
    points = [
        s.new(y.dtype, ()).value if s.chance(chance) else None
        for y, chance in zip(stored, (0.8, 0.2), strict=True)
    ]
    if not is_real:
        return Tensor(layer(*map(nn.centered, stored, points)))
    return Tensor(layer(*map(nn.dequantize, stored, [arith.scalar(0.013, F32)] * 2, points)), False)


@step(1)
def attend(s, x):
    v = factor(s, x)
    need(is_float(v.dtype) and v.rank >= 2 and s.most(v.size * v.shape[-2]) <= 10 * MOST_ELEMENTS)
    keys, values = (s.like(v.dtype, v.shape).value for _ in "kv")
    scores = nn.matmul(arith.tanh(v), nn.move_axis(arith.tanh(keys), -1, -2)) * 0.25
    return Tensor(nn.matmul(nn.softmax(scores + s.partner(Tensor(scores)).value), values), False)


@step(1)
def attend_causally(s, x):
    """With any number of earlier keys. What a mask hides is taken to be finite."""
    v = factor(s, x)
    need(is_float(v.dtype) and v.rank >= 2 and not s.has_special_floats)
    earlier = s.pick((0, 0, s.size(130)))
    shape = replaced(v.shape, v.rank - 2, v.shape[-2] + earlier)
    need(s.most(v.size * shape[-2]) <= 10 * MOST_ELEMENTS)
    heads = v.shape[-3] if v.rank > 2 and isinstance(v.shape[-3], int) else 0
    if heads:
        shape = replaced(shape, v.rank - 3, s.pick([n for n in range(1, heads + 1) if heads % n == 0]))
    keys, values = (arith.tanh(s.new(v.dtype, shape).value) for _ in "kv")
    if heads:
        keys, values = (nn.with_heads(operand, heads) for operand in (keys, values))
    scores = nn.matmul(arith.tanh(v), nn.move_axis(keys, -1, -2))
    queries, columns = (nn.positions(scores.shape[-2:], axis) for axis in (0, 1))
    is_seen = columns <= queries + arith.scalar(earlier + s.pick((0, 0, 2)), I64)
    if s.chance(0.5):
        scores = arith.where(is_seen, scores, -math.inf)
    else:
        scores = scores + arith.where(is_seen, arith.scalar(0, v.dtype), -math.inf)
    return Tensor(nn.matmul(nn.softmax(scores), values), False)


@step(1)
def sibling_layers(s, x):
    """Two layers on the same rows, whose results meet in a product."""
    v = factor(s, x)
    need(is_float(v.dtype) and v.rank >= 2 and isinstance(v.shape[-1], int))
    need(s.most(v.size * v.shape[-2]) <= MOST_ELEMENTS)
    columns, functions = s.number(65), s.some((arith.add, arith.mul))

    def layer():
        y = nn.matmul(v, tensor.constant(random_array(s.rng, v.dtype, [v.shape[-1], columns])))
        for function in functions:
            y = function(y, tensor.constant(random_array(s.rng, v.dtype, s.pick(([columns],) * 3 + ([],)))))
        return y

    return Tensor(nn.matmul(layer(), nn.move_axis(layer(), -1, -2)), False)


@step(2)
def narrow_layer(s, x):
    """A product with weights that are stored in few bits, and are too many to be widened by folding."""
    v = factor(s, x)
    need(v.rank and v.dtype == F32 and s.most(v.size) <= 5000)
    block = s.pick((8, 16, 32, 32, 128, 24))
    blocks, columns = s.pick((256, 384, 1200)) // block, s.pick((280, 288, 301))
    need(s.most(dims.product(v.shape[:-1])) * blocks * block <= MOST_ELEMENTS)
    wide = nn.matmul(v, s.new(F32, [v.shape[-1], blocks * block]).value)
    shape = [columns, blocks, block]
    if s.chance(0.25):
        stored = random_array(s.rng, s.pick((F16, dtype_named("bf16"))), shape)
    else:
        least, stop = s.pick(((0, 4), (0, 16), (0, 16), (-8, 8), (-128, 128), (0, 256)))
        stored = s.rng.integers(least, stop, shape, I8 if least < 0 else U8)
    weights, has_whole_rows = arith.cast(tensor.constant(stored), F32), s.chance(0.5)
    if has_whole_rows:
        numbers = arith.cast(s.new(s.pick((I8, I16)), [*wide.shape[:-1], blocks, block]).value, F32)
        wide = nn.reshape(numbers * s.new(F32, [*wide.shape[:-1], blocks, 1]).value, shape=wide.shape)
    for function in [*s.some([arith.sub]), arith.mul] if has_whole_rows else s.some((arith.sub, arith.mul)):
        each = s.pick(([columns, blocks, 1], [columns, blocks, 1], [columns, 1, 1], []))
        operand = random_array(s.rng, F32, each)
        is_zero_point = has_whole_rows and function is arith.sub
        weights = function(weights, tensor.constant(np.rint(operand * 4) if is_zero_point else operand))
    matrix = nn.transpose(nn.reshape(weights, shape=[columns, blocks * block]), order=[1, 0])
    return Tensor(with_epilogue(s, nn.matmul(wide, matrix), -1), False)


@step(3)
def pool(s, x):
    v = x.value
    need(3 <= v.rank <= 5 and v.dtype != BOOL and s.most(v.size) <= MOST_ELEMENTS // 4)
    combine = s.pick(("max", "max", "add", "mean" if is_float(v.dtype) else "min"))
    kernel, options = window(s, v, s.chance(0.3))
    result = nn.pool(
        v, combine=combine, kernel=kernel, ceil_mode=s.chance(0.2), count_padding=True, **options
    )
    return derived(result, x, rounds=combine != "max")


# Indexing


def indexing(s, x):
    """Indices and axes for a gather from x or a scatter into it."""
    v, indexed = x.value, s.some(range(x.value.rank))[:2] or [s.axis(x)]
    followed = [axis for axis in range(v.rank) if axis not in indexed]
    order = [*followed, *[None] * s.pick((0, 1, 1, 1, 2))]
    order = (
        s.shuffled(order) if s.chance(0.5) else sorted(order, key=lambda k: indexed[0] if k is None else k)
    )
    shape = [s.size(17) if axis is None else v.shape[axis] for axis in order]
    need(s.most(dims.product(shape)) <= MOST_ELEMENTS)
    varying = (
        shape if s.chance(0.3) else [size if k is None else 1 for k, size in zip(order, shape, strict=True)]
    )
    indices = [tensor.broadcast_to(s.indices(varying, v.shape[axis]), shape) for axis in indexed]
    return indices, [order.index(axis) if axis in followed else None for axis in range(v.rank)]


@step(3)
def gather(s, x):
    indices, axes = indexing(s, x)
    return derived(tensor.gather(x.value, *indices, axes=axes), x)


@step(3)
def scatter(s, x):
    (indices, axes), combine = indexing(s, x), s.pick(("replace", s.combiner(x)))
    need(combine != "add" or not is_half(x.value.dtype))
    updates = s.like(x.value.dtype, indices[0].shape)
    result = tensor.scatter(x.value, updates.value, *indices, axes=axes, combine=combine)
    return derived(result, x, updates, rounds=combine == "add")


@step(1)
def compress(s, x):
    axis = s.axis(x)
    kept = nn.nonzero(s.new(BOOL, [x.value.shape[axis]]).value)
    return derived(nn.take(x.value, nn.squeeze(kept, axes=[1]), axis=axis), x)


# Control flow


def stand_in(s, candidates, x, may_resize):
    """A tensor that can take the place of x after a branch or a turn of a loop."""
    fitting = [
        y
        for y in [x, *candidates]
        if (y.value.dtype, y.value.rank) == (x.value.dtype, x.value.rank)
        and (y.value.shape == x.value.shape or may_resize)
        and (y.is_exact or not x.is_exact)
    ]
    return fitting[-1] if s.chance(0.7) else s.pick(fitting)


def loosened(x):
    return Tensor(x.value, not is_float(x.value.dtype))


@step(2)
def branch(s, x):
    need(s.depth < 2)
    given = [loosened(y) for y in (x, s.pick(s.pool))[: s.pick((1, 2))]]

    def region():
        inner = s.nested(x)
        return [stand_in(s, inner, y, s.chance(0.5)).value for y in given]

    first, *others = (loosened(Tensor(value)) for value in flow.if_(s.condition(), region, region))
    s.pool += others
    return first


@step(2)
def loop(s, x):
    need(s.depth < 2 and s.most(x.value.size) <= MOST_ELEMENTS // 10)
    given, trips = [s.pick(s.pool) for _ in range(s.pick((0, 1, 2)))] + [x], s.input(I32, ()) & 3

    def body(turn, *values):
        carried = [loosened(Tensor(value)) for value in values]
        inner = s.nested(*carried)
        following = [stand_in(s, inner, y, False).value for y in carried]
        if grows:
            following[-1] = nn.pad(following[-1], low=[0] * x.value.rank, high=grows, fill=1)
        return [turn + 1 < trips, turn + 1, *following]

    grows = [s.pick((0, 1)) for _ in x.value.shape] if s.chance(0.3) else []
    _, *others, last = flow.while_(trips > 0, [arith.scalar(0, I32), *(y.value for y in given)], body)
    s.pool += [loosened(Tensor(value)) for value in others]
    return loosened(Tensor(last))


THEMES = (
    (branch, loop, scatter),
    (branch, loop, scatter, concat, pad, reshape),
    (reshape, transpose, slice_, repeat, pad, matmul),
    (conv, pool, binary, concat, reshape, transpose),
    (wide_conv, binary, unary, concat, pad, slice_),
)
"""Steps that the memory plan, index arithmetic and layouts each have to handle together."""


def random_sample(random, graphs=1):
    s = Sample(random)
    with s.graph:
        for _ in range(graphs):
            # Leaving most kinds of step out makes the others meet, and follow themselves, far more often.
            kinds = random.sample(list(dict.fromkeys(STEPS)), s.pick((3, 4, 6, 10)))
            kinds = s.pick(THEMES) if s.chance(0.35) else kinds
            steps = [step for step in STEPS if step in kinds] if s.chance(0.7) else STEPS
            is_image = s.chance(0.6 if {conv, wide_conv, quantized} & set(steps) else 0.1)
            # What a NaN becomes as an integer is arbitrary.
            has_special_floats = not {cast, quantized} & set(steps) and s.chance(0.7)
            s.add_graph(steps, is_image=is_image, has_special_floats=has_special_floats)
    return s
