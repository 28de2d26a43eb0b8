"""Files in which several signatures use one variable."""

import shutil

import pytest

import stepwell
from stepwell.frontends.tensorflow.containers import MESSAGES
from tests.generators.tflite.builder import Graph, Tensor, model_table, packed
from tests.models import Case


def tflite_file(folder, kinds):
    start, graphs = Graph(), {}
    start.op(
        "ASSIGN_VARIABLE", [start.op("VAR_HANDLE", [], "resource", "VarHandle", SharedName="v"), 1.0], []
    )
    for key, kind in kinds.items():
        graph = graphs[key] = Graph(Tensor(name="x"))
        graph.op("CALL_ONCE", [], [], "CallOnce", InitSubgraphIndex=len(kinds))
        handle = graph.op("VAR_HANDLE", [], "resource", "VarHandle", SharedName="v")
        other = 0.0 if kind == "put" else graph.op("READ_VARIABLE", [handle], "float32")
        graph.outputs = [graph.op("SUB" if kind == "subtract" else "ADD", [graph.inputs[0], other])]
        if kind != "read":
            graph.op("ASSIGN_VARIABLE", [handle, *graph.outputs], [])
    signatures = {key: (g, {"x": g.inputs[0]}, {"y": g.outputs[0]}) for key, g in graphs.items()}
    return packed(model_table(*graphs.values(), start, signatures=signatures))


def saved_model(folder, kinds):
    """A stored SavedModel, with new signatures on one of its variables."""
    shutil.copytree(Case("tensorflow/saved_model_augments").path, folder / "saved")
    saved = MESSAGES["SavedModel"].FromString((folder / "saved/saved_model.pb").read_bytes())
    meta = saved.meta_graphs[0]
    variable = next(node.name for node in meta.graph_def.node if node.op == "VarHandleOp")
    meta.signature_def.clear()

    def add(name, op, *inputs):
        meta.graph_def.node.add(name=name, op=op, input=inputs)
        return name

    ops = {"add": "AssignAddVariableOp", "subtract": "AssignSubVariableOp", "put": "AssignVariableOp"}
    for key, kind in kinds.items():
        x = add(f"{key}/x", "Placeholder")
        after = [] if kind == "read" else ["^" + add(f"{key}/write", ops[kind], variable, x)]
        y = add(f"{key}/y", *(("Neg", x) if kind == "put" else ("ReadVariableOp", variable)), *after)
        meta.signature_def[key].outputs["y"].name = y
        given = meta.signature_def[key].inputs["x"]
        given.name, given.dtype, given.tensor_shape.unknown_rank = x, 1, True
    (folder / "saved/saved_model.pb").write_bytes(saved.SerializeToString())
    return folder / "saved"


@pytest.mark.parametrize("source", [tflite_file, saved_model])
@pytest.mark.parametrize(
    ("own", "other", "is_refused"),
    [
        ("add", "read", True),
        ("add", "subtract", True),
        ("put", "add", True),
        ("read", "add", False),
        ("add", "put", False),
        ("add", "add", False),
    ],
)
def test_no_model_writes_what_another_would_miss(source, own, other, is_refused, tmp_path):
    model = source(tmp_path, {"own": own, "other": other})
    if is_refused:
        with pytest.raises(stepwell.UnsupportedError, match=r'"own" writes the variable .* "other" reads'):
            stepwell.compile(model, signature="own")
    else:
        assert len(stepwell.compile(model, signature="own").outputs) == 1
