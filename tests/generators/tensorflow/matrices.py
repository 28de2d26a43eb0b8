"""Diagonals, matrix products and linear systems."""

# The Writer calls each function before the loop that made it moves on.
# ruff: noqa: B023

import numpy as np

from tests.generators.tensorflow.writer import EXACT, LAYERS, i32, raw, tf
from tests.generators.tflite.builder import Graph, Tensor, model_table, packed


def diagonals(w):
    matrices = {
        "square": ((4, 4), "float32"),
        "wide": ((5, 4, 3, 4), "int32"),
        "tall": ((4, 4, 2), "float32"),
    }

    def operands(dtype, shape):
        return {"x": w.values(dtype, *shape), "diagonal": w.values(dtype, *shape[:-2], min(shape[-2:]))}

    def quantised(dtype, shape, *grids):
        """A file and its runs. The grids are those of the matrix, the diagonal and the result."""
        run, graph = operands(dtype, shape), Graph()
        for (name, array), grid in zip(run.items(), grids, strict=False):
            graph.input(dtype, array.shape, grid, name=name)
        graph.op("MATRIX_SET_DIAG", graph.inputs, Tensor(dtype, shape, grids[2], name="y"))
        return packed(model_table(graph)), [run]

    for label, (shape, dtype) in matrices.items():
        w.graph(
            f"matrix_set_diag_v1_{label}",
            f"MatrixSetDiag on {dtype} {label} matrices.",
            lambda x, d: raw.MatrixSetDiag(input=x, diagonal=d),
            [operands(dtype, shape)],
            EXACT,
            text=label == "square",
        )
        for kind in ("float32", "int32"):
            w.lite(
                f"matrix_set_diag_{kind}_{label}",
                f"MATRIX_SET_DIAG on {kind} {label} matrices.",
                tf.linalg.set_diag,
                [operands(kind, shape)],
                EXACT,
            )
        w.lite_file(
            f"matrix_set_diag_uint8_{label}",
            f"MATRIX_SET_DIAG on quantised uint8 {label} matrices.",
            *quantised("uint8", shape, *[(200 / 255, 128)] * 3),
            EXACT,
        )
    w.lite_file(
        "matrix_set_diag_int8",
        "MATRIX_SET_DIAG on quantised int8 matrices.",
        *quantised("int8", (2, 3, 5), *[(0.05, -7)] * 3),
        EXACT,
    )
    w.lite_file(
        "matrix_set_diag_mismatched_scales",
        "LiteRT copies stored values without rescaling when the three scales differ.",
        *quantised("int8", (3, 4), (0.5, 0), (0.125, 10), (0.25, -3)),
        EXACT,
    )
    w.both(
        "matrix_set_diag_dynamic",
        "The main diagonal is replaced when batch, rows and columns are all dynamic.",
        tf.linalg.set_diag,
        [operands("float32", shape) for shape in ((2, 3, 5), (1, 4, 2), (3, 1, 1))],
        EXACT,
    )
    w.graph(
        "matrix_set_diag_v2_band",
        "V2 has no align attribute and packs every diagonal to the left.",
        lambda x, d: raw.MatrixSetDiagV2(input=x, diagonal=d, k=[-1, 2]),
        [{"x": w.floats(2, 3, 4), "diagonal": w.floats(2, 4, 3)}],
        EXACT,
    )
    w.graph(
        "matrix_set_diag_v3_offsets",
        "A scalar k selects one diagonal above or below the main one.",
        lambda x, d: [tf.linalg.set_diag(x, d, k=k) for k in (3, -1)],
        [{"x": w.ints(2, 3, 5), "diagonal": w.ints(2, 2, low=20, high=40)}],
        EXACT,
    )
    for align in ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"):
        w.graph(
            f"matrix_set_diag_v3_{align.lower()}",
            f"A band with short diagonals on both sides, packed {align}.",
            lambda x, d: tf.linalg.set_diag(x, d, k=(-2, 2), align=align),
            [{"x": w.floats(2, 3, 4), "diagonal": w.floats(2, 5, 3)}],
            EXACT,
        )
    w.graph(
        "matrix_diag_versions",
        "MatrixDiag V1, V2 and V3, with inferred and given sizes and a padding value.",
        lambda d: [
            raw.MatrixDiag(diagonal=d),
            raw.MatrixDiagV2(diagonal=d, k=1, num_rows=-1, num_cols=-1, padding_value=0.0),
            tf.linalg.diag(d, k=(0, 1), num_rows=4, num_cols=3, padding_value=9.0),
        ],
        [{"diagonal": w.floats(2, 2, 3)}],
        EXACT,
    )
    w.graph(
        "matrix_diag_part_versions",
        "MatrixDiagPart V1, V2 and V3 pad short diagonals on the side that align selects.",
        lambda x: [
            raw.MatrixDiagPart(input=x),
            raw.MatrixDiagPartV2(input=x, k=[-1, 2], padding_value=-1.0),
            tf.linalg.diag_part(x, k=(-1, 2), padding_value=7.0, align="RIGHT_RIGHT"),
        ],
        [{"x": w.floats(2, 3, 4)}],
        EXACT,
    )
    w.lite(
        "matrix_diag_batch",
        "MATRIX_DIAG builds square matrices from a batch of vectors.",
        tf.linalg.diag,
        [{"diagonal": w.floats(2, 3)}],
        EXACT,
    )
    w.graph(
        "refuse_diagonal_wrong_length",
        "A diagonal longer than the matrix allows is an error.",
        tf.linalg.set_diag,
        [{"x": w.floats(3, n), "diagonal": w.floats(n)} for n in (4, 5)],
        refuse=["diagonal"],
    )


def diagonals_at_run_time(w):
    w.graph(
        "diagonals_at_run_time",
        "Diagonals and triangles whose offsets are inputs.",
        lambda x, k: [
            tf.linalg.band_part(x, k, 1),
            tf.linalg.diag(x[0], k=k),
            tf.linalg.diag_part(x, k=k),
            tf.linalg.set_diag(x, -tf.linalg.diag_part(x, k=(k, 2)), k=(k, 2)),
            tf.linalg.tensor_diag(x),
            tf.linalg.tensor_diag_part(x[:, :3]),
        ],
        [{"x": w.floats(3, 4), "k": i32(k)} for k in (-1, 0, 1)],
        EXACT,
    )


def products(w):
    w.graph(
        "matrix_products",
        "Transposed and broadcast products, tensordot and cross entropy.",
        lambda a, b: [
            tf.matmul(a, b, transpose_b=True),
            tf.matmul(a[0], a[0], transpose_a=True),
            tf.tensordot(a, b, [[2], [1]]),
            tf.einsum("bij,kj->kb", a, b),
            tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(-b), b),
            tf.nn.sparse_softmax_cross_entropy_with_logits([3, 0], b),
        ],
        [{"a": w.floats(n, 3, 4), "b": w.floats(2, 4)} for n in (1, 2)],
        LAYERS,
    )
    w.graph(
        "linear_systems",
        "General and triangular systems, plain and adjoint.",
        lambda a, b: [
            tf.linalg.solve(a, b),
            tf.linalg.solve(a, b, adjoint=True),
            tf.linalg.triangular_solve(a, b),
            tf.linalg.triangular_solve(a, b[0], lower=False, adjoint=True),
        ],
        [{"a": w.floats(2, n, n) + 6 * np.eye(n, dtype="float32"), "b": w.floats(2, n, 3)} for n in (4, 1)],
        LAYERS,
    )


GROUPS = [diagonals, diagonals_at_run_time, products]
