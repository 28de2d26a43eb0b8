"""The layouts of a model's files, and damage to them."""

import paddle.nn.functional as F
from paddle import nn

from tests.generators.paddle.case import LAYERS, Case, normal, on


def cut_params(folder):
    path = folder / "model.pdiparams"
    path.write_bytes(path.read_bytes()[:-10])


def drop_params(folder):
    (folder / "model.pdiparams").unlink()


CASES = [
    Case(
        "no_parameters_file",
        "A model without parameters has no parameters file; its last output is an input unchanged.",
        lambda z, a: [z - a, a / z, z],
        [{"z": normal(2, 2, mean=4), "a": normal(2, 2)}],
    ),
    Case(
        "parameter_order",
        "Twelve equal-shaped layers load correctly only if names sort as text, 10 before 2.",
        lambda x: nn.Sequential(*[nn.Linear(2, 2) for _ in range(12)])(x),
        on(normal(3, 2, std=30)),
        LAYERS,
    ),
    Case(
        "one_file_per_parameter",
        "A folder holds __model__ and one file named after each parameter.",
        lambda x: nn.Linear(4, 2)(F.relu(nn.Linear(3, 4)(x))),
        on(normal(2, 3)),
        LAYERS,
        separate_params=True,
    ),
    Case(
        "parameters_truncated",
        "A parameters file that ends early is an error that names the file, although Paddle loads it.",
        lambda x: nn.Linear(3, 4)(x),
        on(normal(1, 3)),
        refuse=["pdiparams"],
        damage=cut_params,
    ),
    Case(
        "parameters_missing",
        "A model that needs parameters and has no file for them is an error that names the file.",
        lambda x: nn.Linear(3, 4)(x),
        on(normal(1, 3)),
        refuse=["pdiparams"],
        damage=drop_params,
    ),
]
