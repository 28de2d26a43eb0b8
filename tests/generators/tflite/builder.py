"""Writes `.tflite` files operator by operator. It needs only the schema package, so tests use it too."""

import itertools
from dataclasses import dataclass

import flatbuffers
import numpy as np
import tflite

TYPES = {**vars(tflite.TensorType), "INT2": 19, "UINT4": 20}


@dataclass(eq=False)
class Tensor:
    """`grid` is (scale, zero point), or (scales, zero points, axis). `sparsity` holds its table's fields."""

    type: str = "float32"
    shape: tuple = ()
    grid: tuple | None = None
    data: np.ndarray | None = None
    name: str | None = None
    is_variable: bool = False
    sparsity: dict | None = None
    states_rank: bool = True


def constant(data, grid=None):
    """Python's ints and floats become 32-bit."""
    array = np.asarray(data)
    if not hasattr(data, "dtype") and array.dtype.kind != "b":
        array = array.astype(array.dtype.kind + "4")
    return Tensor(array.dtype.name, array.shape, grid, array)


def variable(shape, type="float32", grid=None):
    return Tensor(type, shape, grid, is_variable=True)


class Table:
    """A table of the schema, by its name and its fields."""

    def __init__(self, kind, /, **fields):
        self.kind, self.fields = kind, fields

    def write(self, builder):
        fields = {key: _write(builder, value) for key, value in self.fields.items() if value is not None}
        builder.StartObject(32)
        for key, value in fields.items():
            if key.startswith("Field"):  # one that the schema package lacks, by its position
                builder.PrependInt32Slot(int(key.removeprefix("Field")), value, 0)
            else:
                getattr(tflite, f"{self.kind}Add{key}")(builder, value)
        return builder.EndObject()


def _write(builder, value):
    if isinstance(value, Table):
        return value.write(builder)
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if not isinstance(value, list):
        return value
    offsets = [_write(builder, item) for item in value]
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def ints(values):
    return np.array(list(values), np.int32)


class Graph:
    """A subgraph. Unless `outputs` is set, it returns every result that no operator reads."""

    def __init__(self, *inputs):
        self.inputs, self.outputs, self.operators = list(inputs), None, []

    def input(self, *arguments, **fields):
        self.inputs.append(Tensor(*arguments, **fields))
        return self.inputs[-1]

    def op(self, kind, inputs, gives=None, options=None, intermediates=(), **fields):
        """Add an operator. `options` names its table, or is a custom op's bytes. Arrays become constants.

        `gives` is a Tensor, a type, or a list of those; by default the result is like the first input.
        """
        inputs = [x if x is None or isinstance(x, Tensor) else constant(x) for x in inputs]
        gives = Tensor(inputs[0].type, grid=inputs[0].grid) if gives is None else gives
        listed = gives if type(gives) is list else [gives]
        outputs = [Tensor(y) if isinstance(y, str) else y for y in listed]
        options = Table(f"{options}Options", **fields) if isinstance(options, str) else options
        self.operators.append((kind, inputs, outputs, options, intermediates))
        return outputs if type(gives) is list else outputs[0]

    def results(self):
        read = {x for _, inputs, *_ in self.operators for x in inputs}
        unread = [y for _, _, outputs, *_ in self.operators for y in outputs if y not in read]
        return unread if self.outputs is None else self.outputs

    def numbers(self):
        used = [t for _, ins, outs, _, extra in self.operators for t in (*ins, *outs, *extra) if t]
        return dict(zip(dict.fromkeys([*self.inputs, *used, *self.results()]), itertools.count()))


def _grid_table(scales, zero_points, axis=0):
    return Table(
        "QuantizationParameters",
        Scale=np.array(scales, np.float32, ndmin=1),
        ZeroPoint=np.array(np.broadcast_to(zero_points, np.size(scales)), np.int64),
        QuantizedDimension=axis,
    )


def _tensor_table(tensor, number, buffers):
    if tensor.data is not None:
        buffers.append(Table("Buffer", Data=np.frombuffer(tensor.data.tobytes(), np.uint8)))
    return Table(
        "Tensor",
        Name=f"t{number}" if tensor.name is None else tensor.name,
        Type=TYPES[tensor.type.upper()],
        Shape=ints(abs(size) for size in tensor.shape),
        ShapeSignature=ints(tensor.shape) if -1 in tensor.shape else None,
        HasRank=tensor.states_rank,
        Buffer=0 if tensor.data is None else len(buffers) - 1,
        IsVariable=tensor.is_variable,
        Sparsity=tensor.sparsity and Table("SparsityParameters", **tensor.sparsity),
        Quantization=tensor.grid and _grid_table(*tensor.grid),
    )


def _option_fields(options):
    if not isinstance(options, Table):
        return {"CustomOptions": options and np.frombuffer(options, np.uint8)}
    union = "BuiltinOptions" if hasattr(tflite.BuiltinOptions, options.kind) else "BuiltinOptions2"
    return {union: options, f"{union}Type": getattr(getattr(tflite, union), options.kind)}


def _code_table(kind, versions):
    code = getattr(tflite.BuiltinOperator, kind, tflite.BuiltinOperator.CUSTOM)
    custom = kind if code == tflite.BuiltinOperator.CUSTOM else None
    version = {"BROADCAST_TO": 2, **versions}.get(kind, 1)  # LiteRT has withdrawn that op's first version
    return Table(
        "OperatorCode",
        BuiltinCode=code,
        DeprecatedBuiltinCode=min(code, 127),
        CustomCode=custom,
        Version=version,
    )


def model_table(*graphs, signatures=None, versions=None):
    """`signatures` maps each key to a graph, and its inputs and outputs by their keys."""
    buffers = [Table("Buffer")]
    kinds = sorted({operator[0] for graph in graphs for operator in graph.operators})

    def subgraph(graph):
        numbers = graph.numbers()

        def listed(tensors):
            return ints(numbers.get(tensor, -1) for tensor in tensors)

        operators = [
            Table(
                "Operator",
                OpcodeIndex=kinds.index(kind),
                Inputs=listed(inputs),
                Outputs=listed(outputs),
                Intermediates=listed(extra),
                **_option_fields(options),
            )
            for kind, inputs, outputs, options, extra in graph.operators
        ]
        tensors = [_tensor_table(tensor, number, buffers) for tensor, number in numbers.items()]
        inputs, outputs = listed(graph.inputs), listed(graph.results())
        return Table("SubGraph", Tensors=tensors, Inputs=inputs, Outputs=outputs, Operators=operators)

    def signature(key, graph, *sides):
        inputs, outputs = (
            [Table("TensorMap", Name=name, TensorIndex=graph.numbers()[t]) for name, t in side.items()]
            for side in sides
        )
        number = graphs.index(graph)
        return Table("SignatureDef", SignatureKey=key, SubgraphIndex=number, Inputs=inputs, Outputs=outputs)

    return Table(
        "Model",
        Version=3,
        OperatorCodes=[_code_table(kind, versions or {}) for kind in kinds],
        Subgraphs=list(map(subgraph, graphs)),
        Buffers=buffers,
        SignatureDefs=[signature(key, *parts) for key, parts in (signatures or {}).items()],
    )


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.write(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
