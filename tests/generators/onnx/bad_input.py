"""Users' mistakes. Each must be refused with a message that holds the given words."""

import os

from onnx import TensorProto as T

from tests.generators.onnx.builder import i32, i64

MISTAKES = []


def refused(*words, model="model.onnx"):
    return lambda build: MISTAKES.append((build, list(words), model))


def dense(g):
    g.output(g.Gemm(g.input("features", ["batch", 16]), g.rand(16, 8), g.rand(8)))
    return g


@refused("encoder.onnx", model="encoder.onnx")
def half_downloaded_file(g, path):
    """A model file cut off half way is refused by name."""
    data = dense(g).model().SerializeToString()
    path.write_bytes(data[: len(data) // 2])


@refused("encoder.onnx", model="encoder.onnx")
def git_lfs_pointer(g, path):
    """A git-LFS pointer left in place of the model is refused by name."""
    path.write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{g.rng.bytes(32).hex()}\nsize 48211937\n"
    )


@refused("encoder.onnx", model="encoder.onnx")
def html_page_saved_as_model(g, path):
    """A web page saved in place of the model is refused by name."""
    path.write_text("<!DOCTYPE html>\n<html><body>Sign in to download.</body></html>\n")


@refused("encoder.onnx", model="encoder.onnx")
def empty_file(g, path):
    """A file of zero bytes, which parses as a model with nothing in it, is refused by name."""
    path.write_bytes(b"")


@refused("dense_weights.bin")
def missing_external_data(g, path):
    """A model copied without its side file of weights is refused, naming that file."""
    g.weights_file = "dense_weights.bin"
    dense(g).save(path)
    (path.parent / "dense_weights.bin").unlink()


@refused("dense_weights.bin")
def half_downloaded_external_data(g, path):
    """A side file of weights that is too short is refused, naming that file."""
    g.weights_file = "dense_weights.bin"
    dense(g).save(path)
    os.truncate(path.parent / "dense_weights.bin", 256)


@refused("WarpedPooling")
def unknown_custom_op(g, path):
    """An operator from a private domain is refused, naming the operator."""
    g.output(g.Relu(g.WarpedPooling(g.input("x", [2, 3]), domain="com.example")))
    g.save(path, domains=["com.example"])


@refused("features")
def wrong_input_rank(g, path):
    """An input given without its batch axis is refused, naming the input."""
    dense(g).save(path)
    g.runs = [{"features": g.rand(16)}]


@refused("pixels")
def wrong_fixed_dimension(g, path):
    """An input with the right element count but swapped axes is refused, naming the input."""
    g.output(g.Relu(g.input("pixels", [1, 3, 4, 4])))
    g.save(path)
    g.runs = [{"pixels": g.rand(1, 4, 4, 3)}]


@refused("offsets")
def inputs_disagree_on_shared_dim(g, path):
    """Two inputs that give one named dimension different sizes are refused, naming at least the later
    input.
    """
    g.output(g.Add(g.input("values", ["batch", 2]), g.input("offsets", ["batch", 2])))
    g.save(path)
    g.runs = [{"values": g.rand(5, 2), "offsets": g.rand(3, 2)}]


@refused("attention_mask")
def missing_input(g, path):
    """A call that leaves out an input is refused, naming the input."""
    g.output(g.Mul(g.input("hidden", [2, 3]), g.input("attention_mask", [2, 3])))
    g.save(path)
    g.runs = [{"hidden": g.rand(2, 3)}]


@refused("Gather")
def token_id_out_of_range(g, path):
    """A token id just past either end of the table is an error at run time, naming the operator."""
    g.output(g.Gather(g.rand(10, 4), g.input("token_ids", [3], T.INT64)))
    g.save(path)
    g.runs = [{"token_ids": i64(2, 10, 0)}, {"token_ids": i64(2, -11, 0)}]


@refused("Div")
def integer_quotient_by_zero(g, path):
    """An integer quotient with a zero denominator is an error at run time, naming the operator, and the
    process survives.
    """
    g.output(g.Div(g.input("total", [3], T.INT32), g.input("count", [3], T.INT32)))
    g.save(path)
    g.runs = [{"total": i32(10, 20, 30), "count": i32(2, 0, 5)}]
