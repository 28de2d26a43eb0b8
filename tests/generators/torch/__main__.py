"""Writes the PyTorch cases, with eager mode's answers: `python -m tests.generators.torch [NAME]...`

One module serves all the runs of a case, so later runs show the state that earlier ones left.
"""

import copy
import json
import re
import sys
import zlib
from pathlib import Path

import numpy as np
import torch

from tests.generators.torch.models import CASES, Function

ROOT = Path(__file__).parents[2] / "cases" / "torch"


def without_folders(program):
    """Stack traces keep the names of their files, but not where those lay."""
    graphs = [module for module in program.graph_module.modules() if hasattr(module, "graph")]
    for node in (node for module in graphs for node in module.graph.nodes):
        node.meta.pop("from_node", None)
        if trace := node.meta.get("stack_trace"):
            node.meta["stack_trace"] = re.sub(r'File "[^"]*/(?=(torch|generators)/)', 'File "', trace)


def write(name):
    torch.manual_seed(zlib.crc32(name.encode()))
    case = CASES[name]
    built, runs = case.build()
    module = built if isinstance(built, torch.nn.Module) else Function(built)
    shapes = torch.export.ShapesCollection()
    for position, tensor in enumerate(runs[0].values()):
        sizes = zip(*(list(run.values())[position].shape for run in runs), strict=True)
        shapes[tensor] = {
            axis: torch.export.Dim.DYNAMIC for axis, seen in enumerate(sizes) if len(set(seen)) > 1
        }
    program = torch.export.export(copy.deepcopy(module), (), runs[0], dynamic_shapes=shapes)
    program = program.run_decompositions() if case.is_decomposed else program
    without_folders(program)

    folder = ROOT / name
    folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(program, folder / "model.pt2")
    spec = {
        "model": "model.pt2",
        "about": case.build.__doc__,
        "reference": f"torch {torch.__version__}, eager",
    }
    spec |= {"rtol": case.tolerance, "atol": case.tolerance / 10}
    if case.refuse:
        spec |= {"refuse": case.refuse, "compiles": True}
    for number, inputs in enumerate(runs[1:] if case.refuse else runs):
        arrays = {f"in:{key}": x.numpy().copy() for key, x in inputs.items()}
        outputs = [] if case.refuse else torch.utils._pytree.tree_leaves(module(**inputs))
        arrays |= {f"out:{k}": np.asarray(y).copy() for k, y in enumerate(outputs)}
        np.savez_compressed(folder / f"run{number}.npz", **arrays)
    (folder / "case.json").write_text(json.dumps(spec, indent=2) + "\n")


if __name__ == "__main__":
    with torch.no_grad():
        for name in sys.argv[1:] or CASES:
            write(name)
