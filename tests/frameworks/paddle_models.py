"""Checks one model of every family in `paddle.vision.models`, and a Transformer, against Paddle.

    python -m tests.frameworks.paddle_models export FOLDER [NAME]...    # with Paddle 2.6 or 3
    python -m tests.frameworks.paddle_models check FOLDER [NAME]...     # with stepwell

The models have random weights and a dynamic batch. Each is compiled once and run at two batch sizes.
"""

import argparse
import shutil
import sys
import time
import warnings
import zlib
from pathlib import Path

import numpy as np

IMAGES = {
    "LeNet": (1, 28, 28),
    "alexnet": (3, 224, 224),
    "densenet121": (3, 64, 64),
    "googlenet": (3, 224, 224),
    "inception_v3": (3, 107, 107),
    "mobilenet_v1": (3, 96, 96),
    "mobilenet_v2": (3, 96, 96),
    "mobilenet_v3_small": (3, 96, 96),
    "resnet18": (3, 96, 96),
    "resnext50_32x4d": (3, 64, 64),
    "wide_resnet50_2": (3, 64, 64),
    "shufflenet_v2_swish": (3, 96, 96),
    "squeezenet1_1": (3, 96, 96),
    "vgg11": (3, 64, 64),
}
INPUTS = {name: {"x": shape} for name, shape in IMAGES.items()} | {
    "transformer": {"source": (7, 64), "target": (5, 64), "mask": (4, 7, 7)}
}
TOLERANCE = 1e-3
"""The largest error allowed, as a share of an output's largest magnitude."""


def export(name, folder):
    import paddle

    seed = zlib.crc32(name.encode()) % 2**31
    paddle.seed(seed)
    rng = np.random.default_rng(seed)

    def batch(size):
        return {key: rng.normal(size=(size, *shape)).astype("float32") for key, shape in INPUTS[name].items()}

    if name == "transformer":
        model = paddle.nn.Transformer(64, 4, 2, 2, 128)
    else:
        model = getattr(paddle.vision.models, name)()
    # With their first statistics, batch norms let the signal die out, and a constant answer would pass.
    for layer in model.sublayers():
        if hasattr(layer, "_momentum"):
            layer._momentum = 0.0
    with paddle.no_grad():
        model(*map(paddle.to_tensor, batch(4).values()))
        model.eval()
        runs = [batch(size) for size in (1, 3)]
        answers = [paddle.utils.flatten(model(*map(paddle.to_tensor, run.values()))) for run in runs]
    specs = [paddle.static.InputSpec([None, *shape], "float32", key) for key, shape in INPUTS[name].items()]
    shutil.rmtree(folder, ignore_errors=True)
    paddle.jit.save(model, str(folder / "model"), input_spec=specs)
    for k, (run, outputs) in enumerate(zip(runs, answers, strict=True)):
        np.savez(folder / f"run{k}.npz", *(output.numpy() for output in outputs), **run)
    return True


def check(name, folder):
    import stepwell

    start, errors = time.perf_counter(), []
    model = stepwell.compile(folder)
    seconds = time.perf_counter() - start
    for k in range(2):
        stored = dict(np.load(folder / f"run{k}.npz"))
        inputs = {key: stored.pop(key) for key in INPUTS[name]}
        for got, expected in zip(model.run(inputs), stored.values(), strict=True):
            fits = got.shape == expected.shape
            errors.append(np.abs(got - expected).max() / np.abs(expected).max() if fits else np.inf)
    passes = np.max(errors) <= TOLERANCE
    verdict = "ok" if passes else "WRONG"
    print(f"{verdict:5} {name:20} error {np.max(errors):.1e}, compiled in {seconds:.1f} s", flush=True)
    return passes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["export", "check"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only these models")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    action = export if args.action == "export" else check
    passed = [action(name, args.folder / name) for name in args.names or INPUTS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
