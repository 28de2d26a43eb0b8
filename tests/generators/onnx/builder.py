"""A short way to write ONNX graphs, for the generated cases and for tests."""

import itertools
import zlib

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MIN64, MAX64 = -(2**63), 2**63 - 1


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def i64(*values):
    return np.array(values, np.int64)


def scalar(value, dtype=np.float32):
    return np.array(value, dtype)


class OnnxGraph:
    """`g.Relu(x)` adds a node and gives its output's name. Array operands become initializers."""

    def __init__(self, name="", opset=17):
        self.opset = opset
        self.nodes, self.initializers, self.inputs, self.outputs = [], [], [], []
        self.runs = []
        """The inputs of each call."""
        self.formula = None
        """Gives a call's outputs from the operator's definition, where the runtimes disagree."""
        self.weights_file = None
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.names = (f"v{k}" for k in itertools.count(1))

    def rand(self, *shape):
        return self.rng.standard_normal(shape).round(2).astype(np.float32)

    def input(self, name, shape, element=TensorProto.FLOAT):
        """An element type in a list stands for a sequence of such tensors."""
        if isinstance(element, list):
            self.inputs.append(helper.make_tensor_sequence_value_info(name, *element, shape))
        else:
            self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def given(self, name, value):
        """An input of fixed shape, with its value in the only call."""
        self.runs = self.runs or [{}]
        self.runs[0][name] = value
        return self.input(name, value.shape, helper.np_dtype_to_tensor_dtype(value.dtype))

    def const(self, value, name=None):
        self.initializers.append(numpy_helper.from_array(np.asarray(value), name or next(self.names)))
        return self.initializers[-1].name

    def __getattr__(self, op):
        def add(*operands, out=None, n=1, **attributes):
            operands = [x if isinstance(x, str) else self.const(x) for x in operands]
            names = [out] if out else [next(self.names) for _ in range(n)]
            self.nodes.append(helper.make_node(op, operands, names, **attributes))
            return names[0] if n == 1 else names

        return add

    def output(self, *names):
        self.outputs += names

    def subgraph(self, build, *inputs, outputs=()):
        """A body from `build(graph, *names)`. Inputs and any declared outputs are pairs of type and shape."""
        inner = OnnxGraph(opset=self.opset)
        inner.rng, inner.names = self.rng, self.names
        results = build(inner, *(inner.input(next(self.names), shape, element) for element, shape in inputs))
        inner.output(*map(inner.Identity, results))
        graph = inner.graph()
        for info, declared in zip(graph.output, outputs, strict=False):
            info.type.CopyFrom(helper.make_tensor_type_proto(*declared))
        return graph

    def graph(self):
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs]
        return helper.make_graph(self.nodes, "g", self.inputs, outputs, self.initializers)

    def model(self, *, domains=(), functions=()):
        opset = helper.make_opsetid("", self.opset)
        domains = domains or sorted({node.domain for node in self.nodes} & {"com.microsoft"})
        return helper.make_model(
            self.graph(),
            opset_imports=[opset, *(helper.make_opsetid(domain, 1) for domain in domains)],
            ir_version=max(4, helper.find_min_ir_version_for([opset])),
            functions=functions,
        )

    def save(self, path, **options):
        external = {"save_as_external_data": True, "location": self.weights_file, "size_threshold": 0}
        onnx.save_model(self.model(**options), path, **(external if self.weights_file else {}))
        return path
