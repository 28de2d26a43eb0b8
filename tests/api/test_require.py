"""`extend.require` means the values of sizes, however they are compared."""

import numpy as np
import pytest

import stepwell
from stepwell import extend


def requiring(holds):
    with stepwell.Graph() as graph:
        x = graph.input("x", np.float32, ["n", "m"])
        holds(*x.shape)
        graph.output("y", -x)
    return stepwell.compile(graph.module)


@pytest.mark.parametrize(
    ("holds", "fitting", "unfitting"),
    [
        (lambda n, m: extend.require(n != 4, "refused"), [(3, 1), (5, 1)], (4, 1)),
        (lambda n, m: extend.require(n == m, "refused"), [(3, 3)], (3, 2)),
        (lambda n, m: extend.require(n % 2 == 0, "refused"), [(4, 1)], (3, 1)),
        (lambda n, m: extend.require((n != 4) & (m >= 2), "refused"), [(3, 2)], (4, 2)),
        (lambda n, m: extend.require((n == 1) | (n == m), "refused"), [(1, 2), (2, 2)], (3, 2)),
    ],
)
def test_a_comparison_is_made_at_run_time(holds, fitting, unfitting):
    model = requiring(holds)
    for shape in fitting:
        assert model(np.ones(shape, np.float32)).shape == shape
    with pytest.raises(stepwell.InputError, match="refused"):
        model(np.ones(unfitting, np.float32))


@pytest.mark.parametrize(
    "holds",
    [
        lambda n, m: extend.require(n != 4 and m != 4, "refused"),
        lambda n, m: extend.require(n not in (1, 2), "refused"),
        lambda n, m: extend.require((n, 3) == (m, 3), "refused"),
    ],
)
def test_a_comparison_that_python_would_decide_is_refused(holds):
    with pytest.raises(stepwell.UnsupportedError, match="join the comparisons"):
        requiring(holds)


def test_a_branch_on_a_size_still_compares_spellings():
    def holds(n, m):
        step = 1 if n == m else 2
        extend.require(step == 2, "refused")

    assert requiring(holds)(np.ones((2, 2), np.float32)).shape == (2, 2)
