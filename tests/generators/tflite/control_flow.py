"""Subgraphs and variables."""

import numpy as np
from flatbuffers import flexbuffers

from tests.generators.tflite.builder import Graph, Tensor, variable
from tests.generators.tflite.parts import CLOSE, case, floats


@case(CLOSE, runs=3)
def variable_tensor_as_a_result(g):
    """A variable tensor that one operator reads and a later one writes."""
    earlier = variable((2, 3))
    g.outputs = [g.op("ADD", [g.input("float32", (2, 3)), earlier])]
    g.op("MUL", [*g.outputs, 0.5], earlier)


@case(CLOSE, runs=4)
def variables_through_control_flow(g):
    """A resource variable that CALL_ONCE sets, and that a loop and a branch change."""

    def handle(graph):
        return graph.op("VAR_HANDLE", [], "resource", "VarHandle", Container="", SharedName="total")

    def read(graph, resource):
        return graph.op("READ_VARIABLE", [resource], "float32")

    def arguments():
        return Tensor("int32"), Tensor("float32", (3,))

    start, test, body = Graph(), Graph(*arguments()), Graph(*arguments())
    start.op("ASSIGN_VARIABLE", [handle(start), floats(3)], [])
    test.op("LESS", [test.inputs[0], 3], "bool")
    (count, step), total = body.inputs, handle(body)
    body.op("ASSIGN_VARIABLE", [total, body.op("ADD", [read(body, total), step])], [])
    body.outputs = [body.op("ADD", [count, 1]), body.op("MUL", [step, 0.5], Tensor("float32", (3,)))]
    halve, keep = Graph(Tensor("float32", (3,))), Graph(Tensor("float32", (3,)))
    total = handle(halve)
    halve.op("ASSIGN_VARIABLE", [total, halve.op("MUL", [read(halve, total), 0.5])], [])
    halve.op("NEG", halve.inputs)
    keep.op("ABS", keep.inputs)

    x, flag = g.input("float32", (3,)), g.input("bool", (1,))
    g.op("CALL_ONCE", [], [], "CallOnce", InitSubgraphIndex=1)
    g.op("WHILE", [0, x], list(arguments()), "While", CondSubgraphIndex=2, BodySubgraphIndex=3)
    g.op("IF", [flag, x], "float32", "If", ThenSubgraphIndex=4, ElseSubgraphIndex=5)
    read(g, handle(g))
    return start, test, body, halve, keep


@case(CLOSE)
def composite_runs_its_decomposition(g):
    """STABLEHLO_COMPOSITE means whatever its subgraph computes."""
    inner = Graph(Tensor("float32", (2, 3)))
    inner.op("MUL", [inner.inputs[0], inner.op("LOGISTIC", inner.inputs)])
    fields = {
        "Name": "example.swish",
        "DecompositionSubgraphIndex": 1,
        "CompositeAttributes": np.frombuffer(flexbuffers.Dumps({}), "uint8"),
    }
    g.op("STABLEHLO_COMPOSITE", [g.input("float32", (2, 3))], options="StableHLOComposite", **fields)
    return [inner]
