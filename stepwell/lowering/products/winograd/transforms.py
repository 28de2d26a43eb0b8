"""The tiles of an image, and the matrices that take them to their 36 points and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepwell.dialects import kernel, tensor
from stepwell.dialects.kernel import Matrix
from stepwell.ir import Array, Dim, Value, dims

TILE, SPAN = 4, 6
"""The results along one side of a tile, and the inputs that they need."""


class Points(NamedTuple):
    """The polynomials are evaluated at 0, p, -p, q, -q and infinity."""

    p: float
    q: float
    last_factor: float = 1
    """Transforming back multiplies the product at infinity by this, so that its weights can be smaller."""

    def of_inputs(self) -> list[Matrix]:
        """Row k of their product has the coefficients of the polynomial whose roots are all points but one.

        Those of two opposite points share an even and an odd part, which the first matrix gives.
        """
        p, q, _ = self
        all_four = [p * p * q * q, 0, -p * p - q * q, 0, 1]
        parts = [
            [*all_four, 0],
            [0, 0, -q * q, 0, 1, 0],
            [0, -q * q, 0, 1, 0, 0],
            [0, 0, -p * p, 0, 1, 0],
            [0, -p * p, 0, 1, 0, 0],
            [0, *all_four],
        ]
        return [parts, _butterflies(p, q)]

    def of_products(self) -> list[Matrix]:
        """Row k of their product has the k-th powers of the points. Those take sums and differences."""
        p, q, last_factor = self
        powers: Matrix = [
            [1, 1, 0, 1, 0, 0],
            [0, 0, p, 0, q, 0],
            [0, p**2, 0, q**2, 0, 0],
            [0, 0, p**3, 0, q**3, last_factor],
        ]
        return [_butterflies(1, 1), powers]

    def transformed_weights(self, taps: Array) -> Array:
        """Floats [3, 3, ...] to [6, 6, ...]."""
        finite = (0, self.p, -self.p, self.q, -self.q)
        rows = [np.array([1, p, p * p]) / math.prod(p - q for q in finite if q != p) for p in finite]
        matrix = np.array([*rows, [0, 0, 1 / self.last_factor]])
        flat = np.kron(matrix, matrix).astype(taps.dtype) @ taps.reshape(9, -1)
        return np.asarray(flat).reshape(SPAN, SPAN, *taps.shape[2:])


def _butterflies(p: float, q: float) -> Matrix:
    return [
        [1, 0, 0, 0, 0, 0],
        [0, 1, p, 0, 0, 0],
        [0, 1, -p, 0, 0, 0],
        [0, 0, 0, 1, q, 0],
        [0, 0, 0, 1, -q, 0],
        [0, 0, 0, 0, 0, 1],
    ]


def tile_counts(height: Dim, width: Dim) -> tuple[Dim, Dim]:
    return dims.ceildiv(height, TILE), dims.ceildiv(width, TILE)


def squares(image: Value, counts: Sequence[Dim], side: int, step: int) -> Value:
    """[batch, rows, columns, ...] as [batch, *counts, side, side, ...]."""
    sample, row, column, i, j, *rest = dims.indices(image.rank + 2)
    shape = (image.shape[0], *counts, side, side, *image.shape[3:])
    return tensor.view(image, shape=shape, index=[sample, row * step + i, column * step + j, *rest])


def by_transforms(image: Value, counts: Sequence[Dim], points: Points, weights: Array) -> Value:
    """The tiles [batch, down, 4, across, 4, columns] of a convolution, from its transformed weights."""
    spectra = kernel.transform(squares(image, counts, SPAN, TILE), axes=[3, 4], matrices=points.of_inputs())
    products = tensor.contract(spectra, tensor.constant(weights), spec="nyxpqc,pqco->nyxpqo")
    by_rows = tensor.permute(products, [0, 1, 3, 2, 4, 5])
    return kernel.transform(by_rows, axes=[2, 4], matrices=points.of_products())
