"""Random well-typed graphs.

A graph grows one step at a time. Each step takes tensors that exist already, so that results are shared, and
makes up the other operands that it needs.
"""

from dataclasses import dataclass

import numpy as np

from stepwell.dialects import arith, nn, tensor
from stepwell.frontends.graph import Graph
from stepwell.ir import Location, Value, dims, located
from stepwell.ir.types import (
    BOOL,
    DTYPE_NAMES,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    dtype_named,
    is_float,
    is_integer,
)

SMALL = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7)
AROUND_VECTORS = (7, 8, 9, 12, 15, 16, 17, 23, 24, 25, 31, 32, 33, 48, 63, 64, 65)
LONG = (96, 100, 127, 128, 129, 257, 300, 520)
COMMON_DTYPES = (F32,) * 10 + (I32,) * 3 + (I8, I8, U8, I16, I64, *map(dtype_named, sorted(DTYPE_NAMES)))
MOST_ELEMENTS = 200_000


class Unfit(Exception):
    """A step cannot be taken from the tensor that it was given."""


def need(holds):
    if not holds:
        raise Unfit


@dataclass(frozen=True)
class Tensor:
    value: Value
    is_exact: bool = True
    """Whether any correct compiler gives the same bits. Only those are compared, sorted or truncated."""


def derived(value, *sources, rounds=False):
    return Tensor(value, all(x.is_exact for x in sources) and not (rounds and is_float(value.dtype)))


def random_array(rng, dtype, shape):
    if is_float(dtype):
        return np.asarray(rng.standard_normal(shape, F64 if dtype == F64 else F32)).astype(dtype)
    if dtype == BOOL:
        return np.asarray(rng.random(shape) < 0.5)
    limits = np.iinfo(dtype)
    low, high = (limits.min, limits.max) if rng.random() < 0.5 else (max(limits.min, -9), 9)
    return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))


def scatter_special_values(rng, array):
    is_special = rng.random(array.shape) < 0.1
    array[is_special] = rng.choice([np.nan, np.inf, -np.inf, 0, 1], is_special.sum())


def make_uneven(rng, array):
    """Give an array a block of zeros, and an outlier or a NaN here and there."""
    if array.size == 0 or array.ndim == 0:
        return
    corner = [rng.integers(size) * (rng.random() < 0.6) for size in array.shape]
    sides = [
        rng.integers(1, size + 1) if start else size for start, size in zip(corner, array.shape, strict=True)
    ]
    if any(corner):
        array[tuple(slice(start, start + side) for start, side in zip(corner, sides, strict=True))] = 0
    for _ in range(rng.integers(3)):
        outlier = rng.choice([300, -1e4, 1e8, 1e20, np.nan])
        with np.errstate(over="ignore"):
            array[tuple(map(rng.integers, array.shape))] = outlier


class Sample:
    """A module of several independent graphs, and two sets of inputs for it."""

    def __init__(self, random):
        self.random, self.rng = random, np.random.default_rng(random.getrandbits(32))
        self.sizes = {}
        """What each input's symbol is in the two runs."""
        self.inputs, self.is_exact, self.depth = [{}, {}], [], 0
        self.has_special_floats = False
        self.graph = Graph()
        self.module = self.graph.module

    def add_graph(self, steps, *, is_image, has_special_floats):
        self.steps, self.has_special_floats = steps, has_special_floats
        # Special values all over would hide how far a single one spreads.
        self.spoil = self.pick((make_uneven, make_uneven, scatter_special_values))
        self.pool, self.symbols, self.is_dynamic = [], [], self.chance(0.5)
        shapes = iter(self.image_shape if is_image else self.shape, None)
        shape = next(shape for shape in shapes if self.most(dims.product(shape)) <= MOST_ELEMENTS)
        self.pool.append(self.new(self.pick(COMMON_DTYPES), shape, constant=False))
        self.grow(40 if self.chance(0.02) else self.random.randint(2, 9))
        for x in [self.pool[-1], *(x for x in self.pool if self.chance(0.15))]:
            self.graph.output(f"y{len(self.is_exact)}", x.value)
            self.is_exact.append(x.is_exact)

    def grow(self, count):
        for _ in range(8 * count):
            step, x = self.pick(self.steps), self.pool[-1] if self.chance(0.75) else self.pick(self.pool)
            try:
                with located(Location.of(f"step {len(self.pool)}", step.__name__)):
                    result = step(self, x)
                need(result.value.rank <= 6 and self.most(result.value.size) <= MOST_ELEMENTS)
            except Unfit:
                continue
            self.pool.append(result)
            if (count := count - 1) == 0:
                return

    # Choices

    def pick(self, options):
        return options[self.random.randrange(len(options))]

    def chance(self, probability):
        return self.random.randrange(100) >= 100 * (1 - probability)

    def some(self, items):
        return [item for item in items if self.chance(0.5)]

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def axis(self, x):
        need(x.value.rank)
        return self.random.randrange(x.value.rank)

    def number(self, most=1000):
        sizes = self.pick((SMALL,) * 5 + (AROUND_VECTORS,) * 4 + (LONG,))
        return 0 if self.chance(0.02) else self.pick([size for size in sizes if size <= most] or (1, 2, 3))

    def size(self, most=1000):
        if not (self.is_dynamic and self.chance(0.5)):
            return self.number(most)
        if (old := [size for size in self.symbols if self.most(size) <= most]) and self.chance(0.3):
            return self.pick(old)
        return self.symbol(self.number(most), self.number(most))

    def symbol(self, *values):
        """A new size that only run time knows. An input of its own gives it a value."""
        name = f"n{len(self.sizes)}"
        self.sizes[dims.symbol(name).atom] = values
        self.symbols.append(dims.symbol(name))
        self.input(U8, self.symbols[-1:])
        return self.symbols[-1]

    def shape(self):
        shape = []
        for _ in range(self.pick((2, 3, 1, 2, 3, 4, 4, 5, 0))):
            shape.append(self.size(20_000 // max(self.most(dims.product(shape)), 1)))
        return self.shuffled(shape)

    def image_shape(self):
        channels = self.pick((1, 3, 4, 8, 16, 16, 17, 24, 32, 40, 64))
        if self.chance(0.4):  # large enough for Winograd's method to pay
            sides = [self.random.randint(13, 22) for _ in "hw"]
            sides = [self.symbol(n, self.number(9)) if self.is_dynamic else n for n in sides]
            return [self.size(2), channels, *sides]
        return [self.size(3), channels, self.size(32), self.size(32)]

    def values(self, size):
        """A size in the two runs. One that depends on data is guessed."""
        runs = [{symbol: values[run] for symbol, values in self.sizes.items()} for run in (0, 1)]
        return [dims.estimate(dims.substitute(size, run), 16) for run in runs]

    def most(self, size):
        return max(self.values(size))

    def is_known(self, size):
        return isinstance(size, int) or size.symbols <= self.sizes.keys()

    # Operands

    def input(self, dtype, shape):
        name = f"x{len(self.inputs[0])}"
        for run, inputs in enumerate(self.inputs):
            inputs[name] = random_array(self.rng, dtype, [self.values(size)[run] for size in shape])
            if self.has_special_floats and is_float(dtype):
                self.spoil(self.rng, inputs[name])
        return self.graph.input(name, dtype, [size if isinstance(size, int) else str(size) for size in shape])

    def new(self, dtype, shape, constant=None):
        """A new input or constant. It is repeated along sizes that neither could have."""
        need(self.most(dims.product(shape)) <= MOST_ELEMENTS)
        constant = self.chance(0.4) if constant is None else constant
        own = [
            size if isinstance(size, int) or (not constant and dims.as_symbol(size) in self.sizes) else 1
            for size in shape
        ]
        value = tensor.constant(random_array(self.rng, dtype, own)) if constant else self.input(dtype, own)
        return Tensor(tensor.broadcast_to(value, shape))

    def like(self, dtype, shape):
        """A tensor of this type: an old one if there is any, more often than not."""
        old = [x for x in self.pool if (x.value.dtype, x.value.shape) == (dtype, tuple(shape))]
        return self.pick(old) if old and self.chance(0.6) else self.new(dtype, shape)

    def partner(self, x, dtype=None):
        """A tensor that broadcasts against x, perhaps in a way that only run time knows."""
        shape = list(x.value.shape)
        if self.chance(0.45):
            dropped = self.random.randint(0, len(shape)) // 2
            shape = [size if self.chance(0.5) else 1 for size in shape[dropped:]]
        elif shape and self.is_dynamic and self.chance(0.3) and self.is_known(shape[axis := self.axis(x)]):
            shape[axis] = self.symbol(*(self.pick((1, size)) for size in self.values(shape[axis])))
        return self.like(x.value.dtype if dtype is None else dtype, shape)

    def indices(self, shape, size):
        """Positions on an axis of this size, and a few outside it."""
        raw = self.new(self.pick((I32, I64, I64, U8, I16)), shape).value
        return arith.rem(abs(arith.cast(raw, I64)), size + 2) - 1

    def condition(self):
        x = self.pick(self.pool)
        if not x.is_exact or self.chance(0.5):
            return self.input(BOOL, ())
        count = nn.reduce(arith.cast(x.value > 0, I32), combine="add")
        return arith.equal(count & 1, 0)

    def combiner(self, x):
        dtype = x.value.dtype
        return self.pick(("max", "min") + ("add", "add") * (dtype != BOOL) + ("mul",) * is_integer(dtype))

    def nested(self, *start):
        """Grow a region's own tensors from these, and give them all."""
        outer, self.pool = self.pool, [*self.pool, *start]
        self.depth += 1
        self.grow(self.random.randint(1, 3))
        self.depth -= 1
        inner, self.pool = self.pool[len(outer) :], outer
        return inner
