"""Write tests/cases/stablehlo: python -m tests.generators.stablehlo [NAME ...]"""

import inspect
import json
import shutil
import sys
from pathlib import Path

import jax
import numpy as np

from tests.generators.stablehlo import networks, ops  # noqa: F401
from tests.generators.stablehlo.table import CASES

ROOT = Path(__file__).parents[2] / "cases" / "stablehlo"


def fresh_folder(name):
    shutil.rmtree(ROOT / name, ignore_errors=True)
    (ROOT / name).mkdir(parents=True)
    return ROOT / name


def write(folder, function, calls, **spec):
    about = " ".join(inspect.getdoc(function).split())
    spec = {"about": about, "reference": f"jax {jax.__version__}", "needs": "jaxlib", **spec}
    (folder / "case.json").write_text(json.dumps(spec, indent=1) + "\n")
    for k, (inputs, outputs) in enumerate(calls):
        arrays = {f"in:{name}": x for name, x in inputs.items()}
        arrays |= {f"out:{i}": np.asarray(y) for i, y in enumerate(jax.tree.leaves(outputs))}
        np.savez_compressed(folder / f"run{k}.npz", **arrays)


def write_function(function, inputs, runs, spec):
    folder, rng, scope = fresh_folder(function.__name__), np.random.default_rng(0), jax.export.SymbolicScope()
    types = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(x.shape, scope=scope), x.dtype)
        for x in inputs.values()
    ]
    jitted = jax.jit(function)
    if spec["model"].endswith(".mlir"):
        (folder / spec["model"]).write_text(jitted.lower(*types).as_text(debug_info=True))
    else:
        (folder / spec["model"]).write_bytes(jax.export.export(jitted)(*types).mlir_module_serialized)
    drawn = [{name: given.draw(rng, sizes) for name, given in inputs.items()} for sizes in runs]
    write(folder, function, [(arrays, jitted(*arrays.values())) for arrays in drawn], **spec)


def main():
    jax.config.update("jax_traceback_in_locations_limit", 0)  # keeps this machine's paths out of the files
    chosen = sys.argv[1:]
    for function, *rest in CASES:
        if not chosen or function.__name__ in chosen:
            write_function(function, *rest)
    if not chosen or "keras_on_jax" in chosen:
        folder = fresh_folder("keras_on_jax")
        calls = networks.keras_on_jax(folder / "model")
        write(folder, networks.keras_on_jax, calls, model="model", rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    main()
