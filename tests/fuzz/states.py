"""Random models with state, against the evaluator on the same model with its state passed in and out."""

import copy
import pickle
from random import Random

import numpy as np

import stepwell
from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.define import replaced
from stepwell.ir import dims
from stepwell.ir.types import F16, F32, I8, I64

CALLS = 30
WINDOW = 5


def appended(past, new, axis):
    return nn.concat(past, new, axis=axis)


def prepended(past, new, axis):
    return nn.concat(new, past, axis=axis)


def windowed(past, new, axis):
    joined = appended(past, new, axis)
    kept = dims.minimum(joined.shape[axis], WINDOW)
    return nn.slice_axis(joined, axis, joined.shape[axis] - kept, kept)


def rewritten(past, new, axis):
    """Appends, but each sample but the first starts one row early, as after padding."""
    starts = arith.maximum(arith.scalar(past.shape[axis], I64) - nn.positions(past.shape[:1], 0), 0)
    return nn.write_rows(past, new, starts, axis=axis, length=past.shape[axis] + new.shape[axis])


def random_model(random):
    """A module, and the shape of each of its `new` inputs, with None for its rows."""
    shapes = []
    with stepwell.Graph() as graph:
        for k in range(random.randint(1, 3)):
            dtype, rank = random.choice([F32, F32, F16, I8, I64]), random.randint(2, 4)
            axis, shape = random.randrange(1, rank), [random.choice([1, 2, 3, 17]) for _ in range(rank)]
            shapes.append(replaced(shape, axis, None))
            new = graph.input(f"new{k}", dtype, replaced(shape, axis, "rows"))
            past = graph.input(f"past{k}", dtype, replaced(shape, axis, f"length{k}"))
            update = random.choice([appended, appended, appended, rewritten, rewritten, prepended, windowed])
            present = update(past, -new if random.random() < 0.5 else new, axis)
            read = random.choice([present, present, past])
            graph.output(f"y{k}", random.choice([-read, nn.reduce(read, combine="max", axes=[axis]), read]))
            graph.output(f"present{k}", present)
        flow.require(tensor.to_dim(graph.input("is_fine", I64, [])) >= 1, "it is not fine")
    return graph.module, shapes


def try_state(seed, folder):
    random, rng = Random(seed), np.random.default_rng(seed)
    module, shapes = random_model(random)
    module.save(folder / "graph.ir")
    model = stepwell.compile(module, state={"past*": "present*"})
    dtypes = [spec.dtype for spec in model.inputs]

    def tensors(name, rows):
        return {
            f"{name}{k}": rng.integers(-99, 99, [size or rows for size in shape]).astype(dtypes[k])
            for k, shape in enumerate(shapes)
        }

    state, earlier = tensors("past", 0), []
    for _ in range(CALLS):
        inputs = tensors("new", random.choice([0, 1, 1, 1, 2, 20])) | {"is_fine": np.int64(1)}
        match random.choice(["run"] * 12 + ["fail", "fail", "reset", "copy", "pickle", "save"]):
            case "fail":
                np.testing.assert_raises(stepwell.InputError, model.run, inputs | {"is_fine": np.int64(0)})
            case "reset":
                model.reset()
                state = tensors("past", 0)
            case "copy":
                original, model = model, copy.copy(model)
                original.run(tensors("new", 3) | {"is_fine": np.int64(1)})
            case "pickle":
                model = pickle.loads(pickle.dumps(model))
            case "save":
                model.save(folder / "model.swell")
                model, state = stepwell.load(folder / "model.swell"), tensors("past", 0)
        results = stepwell.evaluate(module, inputs | state)
        earlier += zip(model.run(inputs), results[0::2], strict=True)
        state = dict(zip(state, results[1::2], strict=True))
    # They are compared last, so that a later call which changes an earlier output is noticed.
    for actual, expected in earlier:
        np.testing.assert_array_equal(actual, expected, strict=True)
    return True
