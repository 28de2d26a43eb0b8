"""Reading a `.pt2` file: a zip archive with the graph as JSON and the weights as raw bytes.

Nothing in it is run. Pickles are never opened, and formulas and guards are only parsed.
"""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stepwell.dialects.define import check, within_limits
from stepwell.errors import ModelError, UnsupportedError, quoted
from stepwell.frontends.provenance import consulted, named
from stepwell.frontends.torch import formulas, names
from stepwell.frontends.torch.program import (
    Call,
    Declared,
    Guard,
    Program,
    Size,
    Subgraph,
    Symbolic,
    Variable,
    example_of,
    leaves,
)
from stepwell.frontends.torch.sizes import range_guards
from stepwell.ir import Array, DType, TensorType
from stepwell.runtime.spec import dtype_called

Json = Mapping[str, Any]

_SCHEMA_VERSION = 8
_STRIDED = 7
_DTYPES = {
    **{1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64"},
    **{
        10: "complex64",
        11: "complex128",
        12: "bool",
        13: "bfloat16",
        28: "uint16",
        34: "uint32",
        35: "uint64",
    },
}
_DAMAGE = (
    *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError, EOFError),
    *(zipfile.BadZipFile, zlib.error),
)
_SAVE_AGAIN = "save it with torch.export.save in PyTorch 2.9 or later"


def read_program(source: Path | bytes) -> Program:
    try:
        with zipfile.ZipFile(io.BytesIO(source) if isinstance(source, bytes) else consulted(source)) as file:
            return _Archive(file, named(source)).program()
    except _DAMAGE as error:
        reason = f"it is damaged or cut short ({quoted(str(error)[:200])[1:-1]})"
        raise ModelError(f"{named(source)} is not an exported PyTorch program: {reason}") from None


class _Archive:
    def __init__(self, file: zipfile.ZipFile, name: str) -> None:
        self.file = file
        self.name = name
        # Everything lies in one folder, which has the name that the file was saved under.
        self.entries = {entry.filename.partition("/")[2]: entry for entry in file.infolist()}
        self.storages: dict[str, bytes] = {}

    def read(self, path: str) -> bytes:
        check(path in self.entries, f"{self.name} lacks its part {quoted(path)}")
        return self.file.read(self.entries[path])

    def model_name(self) -> str:
        models = [
            path[7:-5] for path in self.entries if path.startswith("models/") and path.endswith(".json")
        ]
        if "model" in models or len(models) == 1:
            return "model" if "model" in models else models[0]
        if models:
            raise UnsupportedError(f"{self.name} holds several programs; save one by itself")
        if any(path.startswith("data/aotinductor/") for path in self.entries):
            raise ModelError(
                f"{self.name} holds only AOTInductor's machine code, and no program; {_SAVE_AGAIN}"
            )
        found = "pickles, which could run any code" if "data.pkl" in self.entries else "no exported program"
        raise ModelError(f"{self.name} holds {found}; export the model, and {_SAVE_AGAIN}")

    def program(self) -> Program:
        model = self.model_name()
        root = json.loads(self.read(f"models/{model}.json"))
        if (version := int(root["schema_version"]["major"])) != _SCHEMA_VERSION:
            raise UnsupportedError(
                f"{self.name} has version {version} of PyTorch's schema, not {_SCHEMA_VERSION}"
            )
        if "byteorder" in self.entries and self.read("byteorder") != b"little":
            raise UnsupportedError(f"{self.name} was saved on a big-endian machine")
        module = root["graph_module"]
        reader = _GraphReader(module["graph"])
        graph = reader.subgraph()
        graph.guards = [Guard(str(text)) for text in root.get("guards_code", ())]
        for formula, limits in root["range_constraints"].items():
            graph.guards += range_guards(formula, limits["min_val"], limits["max_val"])

        stored = self.stored(model, "weights") | self.stored(model, "constants")
        inputs, weights, sources = [], {}, {}
        for variable, spec in zip(graph.inputs, module["signature"]["input_specs"], strict=True):
            role, fields = _only_entry(spec)
            if role in ("user_input", "constant_input"):
                inputs.append(variable)
            elif role in ("parameter", "buffer", "tensor_constant") and variable is not None:
                name = fields[f"{role}_name"]
                weights[variable] = self.array(name, *stored[name])
                sources[name] = variable
            else:
                raise UnsupportedError(f"the program has an input of the kind {quoted(role)}")

        outputs, updates = [], {}
        for output, spec in zip(graph.outputs, module["signature"]["output_specs"], strict=True):
            role, fields = _only_entry(spec)
            if role == "user_output":
                outputs.append(None if isinstance(output, str) else output)
            elif role in ("buffer_mutation", "parameter_mutation"):
                updates[sources[fields[role.replace("mutation", "name")]]] = output
            elif role == "user_input_mutation":
                updates[reader.variables[fields["user_input_name"]]] = output
            else:
                raise UnsupportedError(f"the program has an output of the kind {quoted(role)}")

        signature = module["module_call_graph"][0]["signature"]
        input_names = names.input_names(_tree(signature["in_spec"]), signature.get("forward_arg_names"))
        output_names = names.output_names(_tree(signature["out_spec"]))
        extra = [path for path in self.entries if path.startswith("extra/")]
        metadata = {path.removeprefix("extra/"): self.read(path).decode(errors="replace") for path in extra}
        by_name = names.by_name
        return Program(
            graph, by_name(input_names, inputs), weights, by_name(output_names, outputs), updates, metadata
        )

    def stored(self, model: str, role: str) -> dict[str, tuple[str, Json]]:
        """The folder and the description of each tensor."""
        if f"data/{role}/{model}.pt" in self.entries:
            raise UnsupportedError(
                f"{self.name} has its {role} in a pickle, which could run any code; {_SAVE_AGAIN}"
            )
        config = json.loads(self.read(f"data/{role}/{model}_{role}_config.json"))["config"]
        return {name: (f"data/{role}/", entry) for name, entry in config.items()}

    def array(self, name: str, folder: str, entry: Json) -> Array:
        if entry["use_pickle"]:
            raise UnsupportedError(f"the weight {quoted(name)} is a pickle, which could run any code")
        declared, path = _declared(entry["tensor_meta"], name, {}), folder + entry["path_name"]
        dtype, shape = declared.dtype, tuple(map(example_of, declared.shape))
        within_limits(TensorType(dtype, shape))
        if 0 in shape:
            return np.zeros(shape, dtype)
        if path not in self.storages:
            self.storages[path] = self.read(path)
        offset, *strides = (example_of(n) * dtype.itemsize for n in (declared.offset, *declared.strides))
        end = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        is_inside = min([offset, *strides]) >= 0 and end + dtype.itemsize <= len(self.storages[path])
        check(is_inside, f"the file does not hold the data that the weight {quoted(name)} needs")
        return np.ndarray(shape, dtype, self.storages[path], offset, strides)


def _only_entry(union: Json) -> tuple[str, Any]:
    ((key, value),) = union.items()
    return key, value


def _tree(text: str) -> names.Tree:
    def subtree(spec: Json) -> names.Tree:
        if spec["type"] is None:
            return names.Tree(None)
        context = spec["context"]
        keys = json.loads(context) if isinstance(context, str) and context.startswith("[") else context
        return names.Tree([subtree(child) for child in spec["children_spec"]], keys)

    return subtree(json.loads(text)[1])


def _dtype(number: int, what: str) -> DType:
    if number not in _DTYPES:
        raise UnsupportedError(f"{what} has float8 or another dtype that is not supported")
    return dtype_called(_DTYPES[number])


def _size(size: Json, examples: dict[str, int]) -> Size:
    """`examples` gathers those of the symbols, for the formulas that come with none."""
    if "as_int" in size:
        return int(size["as_int"])
    text, hint = str(size["as_expr"]["expr_str"]), size["as_expr"].get("hint")
    if hint is not None:
        example = examples[formulas.symbol_in(text) or text] = int(hint["as_int"])
        return Symbolic(text, example)
    return Symbolic(text, formulas.example(text, examples))


def _declared(meta: Json, name: str, examples: dict[str, int]) -> Declared:
    if meta["layout"] != _STRIDED:
        raise UnsupportedError(f"the tensor {quoted(name)} is sparse, which is not supported")
    shape, strides = (tuple(_size(size, examples) for size in meta[key]) for key in ("sizes", "strides"))
    check(len(shape) == len(strides), f"the tensor {quoted(name)} does not have a stride for each axis")
    dtype = _dtype(meta["dtype"], f"the tensor {quoted(name)}")
    return Declared(dtype, shape, strides, _size(meta["storage_offset"], examples))


_PLAIN = {"as_int": int, "as_float": float, "as_bool": bool, "as_string": str}
_NUMBERS = {"as_sym_int": int, "as_sym_float": float, "as_sym_bool": bool}
_LISTS = {
    **{f"{kind}s": kind for kind in (*_PLAIN, *_NUMBERS, "as_tensor", "as_optional_tensor")},
    **{"as_nested_tensors": "as_tensors", "as_int_lists": "as_ints", "as_float_lists": "as_floats"},
}
_PLACEMENTS = ("as_memory_format", "as_layout", "as_device")


class _GraphReader:
    def __init__(self, graph: Json) -> None:
        self.graph = graph
        self.variables: dict[str, Variable] = {}
        self.examples: dict[str, int] = {}

    def subgraph(self) -> Subgraph:
        inputs = [_if_variable(self.argument(argument)) for argument in self.graph["inputs"]]
        calls = [self.call(node) for node in self.graph["nodes"]]
        return Subgraph(inputs, calls, [self.argument(output) for output in self.graph["outputs"]])

    def call(self, node: Json) -> Call:
        target = str(node["target"]).removeprefix("torch.ops.").removeprefix("_")
        has_schema = target.count(".") == 2
        kind, _, overload = target.rpartition(".") if has_schema else (target, "", "")
        arguments = [(str(entry["name"]), self.argument(entry["arg"])) for entry in node["inputs"]]
        results = tuple(map(_if_variable, leaves(tuple(map(self.argument, node["outputs"])))))
        name = node.get("name") or next((result.name for result in results if result), kind)
        metadata = node["metadata"]
        module_path = [*metadata.get("nn_module_stack", "").rpartition(";")[2].split(","), ""][1]
        name = names.call_name(str(name), module_path, metadata.get("stack_trace", ""))
        if has_schema:
            return Call(name, kind, overload, (), dict(arguments), results)
        return Call(name, kind, overload, tuple(argument for _, argument in arguments), {}, results)

    def argument(self, argument: Json) -> Any:
        kind, value = _only_entry(argument)
        if kind in _PLAIN:
            return _PLAIN[kind](value)
        if kind in _LISTS:
            return tuple(self.argument({_LISTS[kind]: item}) for item in value)
        if kind in _NUMBERS and "as_name" in value:
            return self.variable(value["as_name"], _NUMBERS[kind])
        if kind in _NUMBERS or kind == "as_optional_tensor":
            return self.argument(value)
        if kind == "as_none" or kind in _PLACEMENTS:
            return None
        match kind:
            case "as_tensor":
                return self.variable(value["name"], None)
            case "as_scalar_type":
                return _dtype(value, "an op")
            case "as_complex":
                return complex(float(value["real"]), float(value["imag"]))
            case "as_graph":
                return _GraphReader(value["graph"]).subgraph()
        raise UnsupportedError(f"the program has an argument of the kind {quoted(kind)}")

    def variable(self, name: str, number: type | None) -> Variable:
        if name not in self.variables:
            if number is None:
                variable = Variable(
                    str(name), _declared(self.graph["tensor_values"][name], name, self.examples)
                )
            else:
                size = _size(self.graph["sym_int_values"][name], self.examples) if number is int else None
                variable = Variable(str(name), None, number, size)
            self.variables[name] = variable
        return self.variables[name]


def _if_variable(argument: Any) -> Variable | None:
    return argument if isinstance(argument, Variable) else None
