"""Dims against Python's integers."""

import contextlib
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell import UnsupportedError
from stepwell.ir import dims
from stepwell.ir.dims.bounds import lower_bound, upper_bound
from stepwell.ir.dims.polynomial import Kind
from stepwell.ir.text.parser import _Parser

N, M, SIGNED = dims.symbol("n"), dims.symbol("m"), dims.symbol("0", Kind.SIGNED)
I_BELOW_N, J_BELOW_M, LANE = dims.index("i", N), dims.index("j", M), dims.index("lane", 8)

# Each function on dims, beside what it means for integers. 0 // 0 may have cancelled, and so has no value.
FUNCTIONS = [
    *[(function, function) for function in (operator.add, operator.add, operator.sub, operator.mul)],
    (dims.floordiv, lambda a, b: a // b if a == 0 or b else 0),
    (dims.mod, lambda a, b: a % b if b else a),
    (dims.minimum, min),
    (dims.maximum, max),
    (lambda a, b: dims.select(a < b, a + 1, b), lambda a, b: a + 1 if a < b else b),
]
LEAVES = (N, M, N, M, SIGNED, -3, -1, 0, 1, 2, 2, 3, 4, 6, 8, 16)
randoms = st.randoms(use_true_random=True)


def random_dim(random, leaves, depth=3):
    """A dim, and a function that works it out from its symbols' values with no simplification."""
    if depth == 0 or random.random() < 0.15:
        leaf = random.choice(leaves)
        return leaf, lambda values: leaf if isinstance(leaf, int) else values[leaf.atom]
    on_dims, on_integers = random.choice(FUNCTIONS)
    (a, first), (b, second) = (random_dim(random, leaves, depth - 1) for _ in "ab")
    return on_dims(a, b), lambda values: on_integers(first(values), second(values))


def random_values(random, least=0):
    n, m = (max(random.choice((0, 1, 2, 3, 5, 8, 17, 64, dims.MAX_SIZE)), least) for _ in "nm")
    i, j, lane = (random.choice((0, size - 1, random.randrange(size or 1))) for size in (n, m, 8))
    signed = random.choice((-dims.MAX_SIGNED, -7, -1, 0, 1, 4, dims.MAX_SIGNED))
    return dims.bind([N, M, SIGNED, I_BELOW_N, J_BELOW_M, LANE], [n, m, signed, i, j, lane])


@settings(max_examples=600)
@given(randoms)
def test_a_dim_of_sizes_keeps_its_value_and_stays_within_its_bounds(random):
    dim, plain = random_dim(random, LEAVES)
    for _ in range(6):
        values = random_values(random)
        with contextlib.suppress(ZeroDivisionError):
            assert dims.substitute(dim, values) == plain(values), (dim, values)
            assert lower_bound(dim) <= plain(values) <= upper_bound(dim), (dim, values)


@settings(max_examples=400)
@given(randoms)
def test_a_dim_of_indices_keeps_its_value_and_stays_within_its_bounds(random):
    # An index is only ever divided by the size of an axis that is not empty.
    (dim, plain), divisor = random_dim(random, (I_BELOW_N, J_BELOW_M, LANE, -1, 2, 3, 4, 8), 2), N
    row, column = random.choice(
        [(I_BELOW_N * M + J_BELOW_M, M), (dim * N + I_BELOW_N, divisor), (dim, 2 * M)]
    )
    for _ in range(6):
        values = random_values(random, least=1)
        with contextlib.suppress(ZeroDivisionError):
            assert dims.substitute(dim, values) == plain(values), (dim, values)
        a, b = dims.substitute(row, values), dims.substitute(column, values)
        for result, expected in zip((row // column, row % column), divmod(a, b), strict=True):
            assert dims.substitute(result, values) == expected, (result, values)
            assert lower_bound(result) <= expected <= upper_bound(result), (result, values)


@settings(max_examples=200)
@given(randoms)
def test_a_comparison_holds_exactly_when_its_margin_is_not_negative(random):
    a, b = (random_dim(random, LEAVES, 2)[0] for _ in "ab")
    values = random_values(random)
    x, y = dims.substitute(a, values), dims.substitute(b, values)
    for truth, expected in [
        (dims.equal(a, b), x == y),
        (dims.all_of(a >= 0, b > 1), x >= 0 and y > 1),
        (dims.any_of(a <= b, b >= 3), x <= y or y >= 3),
    ]:
        assert (dims.substitute(dims.margin(truth), values) >= 0) == expected, (truth, values)


@settings(max_examples=200)
@given(randoms)
def test_a_dim_reads_back_from_its_text(random):
    dim, _ = random_dim(random, (*LEAVES, dims.symbol("a size"), dims.symbol("f32"), dims.index(0)))
    assert _Parser(str(dim), "dim").dim() == dim


@given(randoms)
def test_a_position_comes_back_from_its_offset(random):
    shape = [random.choice((N, M, 1, 2, 3, 8, 2 * N, N + 1)) for _ in range(random.randint(1, 4))]
    offset, values = dims.index("offset", dims.product(shape)), random_values(random, least=1)
    values[offset.atom] = random.randrange(dims.substitute(dims.product(shape), values))
    position = dims.delinearize(offset, shape)
    for index, size in zip(position, shape, strict=True):
        assert 0 <= dims.substitute(index, values) < dims.substitute(size, values)
    joined = dims.linearize(position, dims.row_major_strides(shape))
    assert dims.substitute(joined, values) == values[offset.atom]


@pytest.mark.parametrize(("n", "m", "expected"), [(1, 5, 5), (5, 1, 5), (1, 0, 0), (0, 1, 0), (3, 3, 3)])
def test_broadcast_is_not_a_maximum(n, m, expected):
    assert dims.substitute(dims.broadcast(N, M), dims.bind([N, M], [n, m])) == expected


def test_an_undecided_comparison_has_no_truth():
    assert N + 1 > 0
    with pytest.raises(UnsupportedError, match="must be known when compiling"):
        bool(N > M)
