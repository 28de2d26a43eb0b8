"""The general forms of ops, and their edges."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

from tests.generators.stablehlo.table import Given, case

EDGES = np.float32([-np.inf, -3e9, -2.5, -0.0, 0.0, 0.5, 1.5, 300, 3e9, np.inf, np.nan])


@case(form="model.mlir")
def functions(x=Given("7"), y=Given("7")):
    """Element functions as text, where CHLO's ops are still whole."""
    small = jnp.tanh(x)
    unary = [lax.cbrt, lax.round, jnp.round, lax.sign, lax.expm1, lax.erf, lax.erfc, jnp.sinh, jnp.arcsinh]
    of_small = [lax.erf_inv, lax.asin, lax.acos, lax.atanh, lax.log1p, lax.tan, lax.logistic, lax.square]
    binary = [lax.atan2, lax.rem, lax.max, jnp.logaddexp, lambda a, b: lax.clamp(-abs(a), b, abs(a))]
    return jnp.stack([*(f(x) for f in unary), *(f(small) for f in of_small), *(f(x, y) for f in binary)])


@case(form="model.mlir")
def gamma_functions(x=Given("7")):
    """CHLO ops that have no converter, and are rewritten by jaxlib."""
    return special.gammaln(abs(x) + 0.1), special.digamma(abs(x) + 0.1), lax.nextafter(x, -x) - x > 0


@case(rtol=0, atol=0)
def integers_and_bits(a=Given("11", "int32", -99, 99), b=Given("11", "int32", -2, 3), x=Given("11")):
    """Division by zero, shifts past the width, bit counts, saturating conversions and narrow floats."""
    shifts = [f(a, b * 17) for f in (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)]
    unsigned = lax.div(a.astype("uint8"), b.astype("uint8"))
    edges = jnp.where(x > 99, x, EDGES)
    return (
        jnp.stack([lax.div(a, b), lax.rem(a, b), a // (b | 1), lax.population_count(a), lax.clz(a), *shifts]),
        unsigned,
        [edges.astype(dtype) for dtype in ("int32", "uint8", "bool")],
        lax.bitcast_convert_type(a, "uint8"),
        [lax.reduce_precision(y, 4, 3) for y in (edges, x, x / 100)],
        (x.astype("bfloat16") + np.array(EDGES, jnp.bfloat16)).astype("float32").clip(-2, -1),
    )


@case({"n": 3}, {"n": 6})
def movement(x=Given("2*n, 5"), fill=Given(""), start=Given("", "int32", 2, 9)):
    """Slices, pads and updates with symbolic sizes, and starts that must be moved inside."""
    return (
        x[1::2, ::-1],
        x.reshape(2, -1).T,
        lax.pad(x, fill, [(1, -1, 2), (-2, 3, 0)]),
        jnp.concatenate([x, x[:1]])[-2:],
        lax.dynamic_slice(x, (start, start), (1, 3)),
        lax.dynamic_update_slice(x, -x[:1, :2], (start, start)),
        jnp.tril(x) + jnp.roll(x, 1, 0),
    )


@case({"n": 1}, {"n": 5})
def gathers(x=Given("3, 6, 5"), i=Given("n, 2", "int32", -3, 9), j=Given("3, n", "int32", -8, 8)):
    """Windows at two indices, batch axes, and each way to treat an index that is out of range."""
    numbers = lax.GatherDimensionNumbers((0, 2), (0,), (2, 1))
    return (
        lax.gather(x, i, numbers, (1, 3, 2), mode="clip"),
        jax.vmap(lambda rows, chosen: rows[chosen])(x, j),
        jax.vmap(lambda rows, k: lax.dynamic_slice(rows, (k, 1), (2, 3)))(x, j[:, 0]),
        jnp.take_along_axis(x[:, :, 0], j, 1),
        x.at[i[:, 0], :, i[:, 1]].get(mode="fill", fill_value=7),
    )


@case({"n": 1}, {"n": 9})
def scatters(x=Given("6, 5"), i=Given("n", "int32", -2, 8), u=Given("n, 5")):
    """Each way to combine, a function applied at indices that repeat, and windows that overhang."""
    numbers = lax.ScatterDimensionNumbers((1,), (0,), (0, 1))
    corners = jnp.stack([i, i[::-1]], axis=1)
    return (
        [getattr(x.at[i], how)(u) for how in ("add", "multiply", "max", "min", "subtract")],
        x.at[i].set(1.0),
        x.at[i].apply(jnp.cos),
        x.at[1:5:2].subtract(x[:2]),
        lax.scatter_add(x, corners, u[:, :3], numbers, mode="drop"),
        jax.vmap(lambda row, k: row.at[k].add(1.0))(u, i),
        jax.ops.segment_sum(u, i, 4),
    )


@case({"n": 2}, {"n": 7})
def reductions(x=Given("n, 3, 5"), k=Given("n, 6", "int32", 0, 4)):
    """Regions that are primitives and regions that are not, with ties and initial values that count."""
    with_gaps = jnp.where(x > 1.5, jnp.nan, x)
    return (
        x.prod(1),
        lax.reduce(x, 0.5, lax.max, (0, 2)),
        [(k > 0).all(1), (k > 2).any(), lax.reduce(k, 0, lax.bitwise_xor, (1,))],
        [k.argmax(1), k.argmin(0), with_gaps.argmax(2), x.argmin()],
        lax.reduce(x, 0.0, lambda a, b: jnp.maximum(abs(a), abs(b)), (0, 1)),
    )


@case({"n": 4}, {"n": 9})
def windows(x=Given("n, 7"), y=Given("6, 7")):
    """Running totals, windows with every kind of gap, and the gradient of a pool."""

    def pool(y):
        return lax.reduce_window(y, -np.inf, lax.max, (3, 2), (2, 1), "SAME")

    return (
        [jnp.cumsum(x, 0), lax.cummax(x, 1, reverse=True), jnp.cumprod(y, 0), lax.cumlogsumexp(y, 1)],
        lax.reduce_window(x, 0.0, lax.add, (2, 3), (1, 2), ((1, 0), (2, 1)), (2, 1), (1, 2)),
        pool(x),
        jax.grad(lambda y: (pool(y) ** 2).sum())(y.round()),
    )


@case({"n": 1}, {"n": 3})
def products(a=Given("n, 4, 2, 3"), b=Given("3, 5, n, 4"), q=Given("3, 8", "int8", -128, 128)):
    """Dots with batch and summed axes anywhere, and with results wider than their operands."""
    halves = a.astype("bfloat16")[0, :, 0], b.astype("bfloat16")[:, :, 0, 0]
    return (
        lax.dot_general(a, b, (((3, 1), (0, 3)), ((0,), (2,)))),
        lax.dot_general(a[0, 0], b[0, 0], (((), ()), ((), ()))),
        jnp.dot(*halves, preferred_element_type="float32"),
        [jnp.dot(q, q.T, preferred_element_type=dtype) for dtype in ("int32", "int8")],
        jnp.dot(q > 90, q.T > 0),
    )


@case({"n": 5}, {"n": 8})
def convolutions(x=Given("2, 4, n, 6"), w=Given("6, 2, 3, 2")):
    """Groups of features and of the batch, gaps in the input, negative padding and other layouts."""
    conv = lax.conv_general_dilated
    return (
        conv(x, w, (2, 1), "SAME", feature_group_count=2),
        conv(x, w, (1, 2), ((2, 1), (-1, 3)), (2, 3), (1, 2), feature_group_count=2),
        conv(x[:, :2], w, (1, 1), ((1, 1), (-1, 0)), batch_group_count=2),
        conv(x[0, :2], w[0], (1,), "VALID", dimension_numbers=("CWN", "WOI", "WCN")),
    )


@case({"n": 3}, {"n": 12}, rtol=0, atol=0)
def sorts(x=Given("n, 11"), k=Given("n, 11", "int32", 0, 3)):
    """Ties, NaN and signed zeros, several keys, and the largest k."""
    return (
        jnp.argsort(jnp.where(k == 0, x, EDGES[::-1])),
        jnp.sort(x, 0, descending=True),
        lax.sort((k, x.round(), x), num_keys=2),
        lax.top_k(k, 4),
        lax.top_k(x.T, x.shape[0]),
    )


@case({"n": 1}, {"n": 4}, {"n": 5})
def control_flow(x=Given("n, 3"), k=Given("", "int32", -1, 5)):
    """Branches, a loop whose length is data, and a scan that stacks its results."""
    branches = [jnp.sin, jnp.cos, lambda x: x * x.shape[0]]
    grown = lax.while_loop(lambda s: s[1].sum() < 50, lambda s: (s[0] + 1, s[1] * 2 + abs(x)), (0, x * 0 + 1))
    return (
        lax.switch(k, branches, x),
        lax.cond(x.sum() > 0, lambda: (x, k), lambda: (-x, k + 1)),
        grown,
        lax.scan(lambda total, row: (total / 2 + row, total @ row), jnp.ones(3), x, reverse=True),
    )


@case()
def random_numbers(seed=Given("", "uint32", 0, 1000)):
    """Threefry is spelled out in integer ops, so its numbers are JAX's own."""
    first, second = jax.random.split(jax.random.key(seed))
    return jax.random.bits(first, (5,)), jax.random.normal(second, (2, 3))


@case({"n": 1}, {"n": 3}, atol=1e-4)
def spectra(x=Given("n, 4, 6")):
    """Fourier transforms, and arithmetic on their results."""
    half = jnp.fft.rfft(x) * np.complex64([1, 1j, 2 - 1j, -1])
    whole = jnp.fft.ifft2(jnp.exp(1j * x) / (2 + x * 1j))
    return abs(half), jnp.fft.irfft(half.conj()), whole.sum(1).imag, jnp.fft.fft(x)[..., 1:].real


@case({"n": 1}, {"n": 3}, rtol=1e-3, atol=1e-4)
def lapack_calls(a=Given("n, 4, 4"), b=Given("n, 4, 2")):
    """What `jax.numpy.linalg` calls on the CPU, with a matrix that has no Cholesky factor."""
    return (
        jnp.linalg.solve(a, b),
        lax.linalg.lu(b),
        [jnp.linalg.cholesky(x) for x in (a @ a.mT + jnp.eye(4), -jnp.eye(4) + 0 * a)],
        lax.linalg.triangular_solve(a, b.mT, transpose_a=True, unit_diagonal=True),
    )


@case({"n": 4}, {"n": 6})
def rare_forms(x=Given("n + 1, 8")):
    """An approximate top k, a scatter into a scalar, and complex numbers that are compared."""
    return (
        [lax.approx_max_k(x, 2), lax.approx_min_k(jnp.pad(x.T, ((0, 0), (1, 1))), x.shape[0])],
        x[0, 0].at[()].add(1.0),
        lax.complex(x.round(), x[::-1].round()) != 1j,
    )
