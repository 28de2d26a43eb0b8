"""SavedModel folders: a graph, signatures that name its inputs and outputs, and a checkpoint."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from google.protobuf.message import DecodeError

from stepwell.dialects.define import check
from stepwell.errors import ModelError, OptionError, UnsupportedError, quoted
from stepwell.frontends.graph import Input
from stepwell.frontends.options import ImportOptions
from stepwell.frontends.tensorflow import protos
from stepwell.frontends.tensorflow.checkpoint import Checkpoint
from stepwell.frontends.tensorflow.containers import MESSAGES
from stepwell.frontends.tensorflow.graph_def import declared_shape, main_block, unknown_output
from stepwell.frontends.tensorflow.nodes import Node, Program, Scope, Tensor
from stepwell.frontends.tensorflow.protos import Proto
from stepwell.frontends.tensorflow.reader import Library, Reader, by_name, node_name
from stepwell.frontends.tensorflow.schedule import ancestors
from stepwell.frontends.tensorflow.startup import Restored, Startup
from stepwell.frontends.tensorflow.variables import check_variables_unshared

_INIT_OP = "__saved_model_init_op"


def read_saved_model(path: Path, options: ImportOptions) -> Program:
    saved = protos.read_message(path, MESSAGES["SavedModel"])
    check(saved.meta_graphs, f"{quoted(str(path))} is not a TensorFlow SavedModel, or holds no graph")
    meta = _serving_graph(saved.meta_graphs)
    signature = _chosen_signature(meta.signature_def, options.signature)
    library, definitions, scope = Library(meta.graph_def), by_name(meta.graph_def.node), Scope()
    check_variables_unshared(meta.signature_def, signature, lambda: Reader(library, definitions, {}, Scope()))

    declared = [
        _input(key, signature.inputs[key], definitions, meta.graph_def.versions.producer)
        for key in sorted(signature.inputs)
    ]
    inputs = {Node(entry.name, "Placeholder", scope): entry for entry in declared}
    reader = Reader(library, definitions, {}, scope)
    reader.fed = {reader.address(signature.inputs[node.name].name): Tensor(node) for node in inputs}
    names = sorted(signature.outputs) if options.outputs is None else list(options.outputs)
    outputs = _find_outputs(reader, signature, names)

    checkpoint = Checkpoint(path.parent / "variables")
    restored = Restored(library, definitions, meta.saver_def.restore_op_name, checkpoint)
    startup = Startup(
        library, definitions, _initializer(meta), restored, _assets(meta, path.parent / "assets")
    )
    return Program(inputs, names, main_block(list(zip(names, outputs, strict=True)), scope), startup)


def _serving_graph(metas: Sequence[Proto]) -> Proto:
    """The graph for serving on the plainest hardware. Failing that, the only one, or one without tags."""

    def tags(meta: Proto) -> list[str]:
        return sorted(meta.meta_info_def.tags)

    serving = [meta for meta in metas if "serve" in tags(meta)]
    if found := serving or [meta for meta in metas if len(metas) == 1 or not tags(meta)]:
        return min(found, key=lambda meta: ("train" in tags(meta), "tpu" in tags(meta), len(tags(meta))))
    listing = " and ".join(quoted(",".join(tags(meta))) for meta in metas)
    raise ModelError(f'the SavedModel has no graph with the tag "serve", but only {listing}')


def _initializer(meta: Proto) -> list[str]:
    """The op that TensorFlow runs once it has restored the variables, if there is one."""
    if _INIT_OP in meta.signature_def:
        return [info.name for info in meta.signature_def[_INIT_OP].outputs.values()]
    keys = [key for key in ("saved_model_main_op", "legacy_init_op") if key in meta.collection_def]
    return list(meta.collection_def[keys[0]].node_list.value) if keys else []


def _assets(meta: Proto, folder: Path) -> dict[str, Path]:
    """The file whose path each node is fed. TensorFlow 1 lists them in a collection."""
    packed = meta.collection_def["saved_model_assets"].any_list.value
    with contextlib.suppress(DecodeError):
        listed = meta.asset_file_def or [
            protos.schema("meta_graph").AssetFileDef.FromString(a.value) for a in packed
        ]
        return {node_name(asset.tensor_info.name): folder / Path(asset.filename).name for asset in listed}
    return {}


def _chosen_signature(signatures: Mapping[str, Proto], name: str | None) -> Proto:
    # The names that start with two underscores are TensorFlow's own.
    names = sorted(key for key in signatures if not key.startswith("__"))
    if not names:
        raise ModelError("the SavedModel has no signatures; save it again with one")
    default = names[0] if len(names) == 1 else "serving_default"
    chosen = default if name is None else name
    if chosen not in names:
        listing = ", ".join(map(quoted, names))
        raise OptionError(f"the model has no signature {quoted(chosen)}; choose one of {listing}")
    return signatures[chosen]


def _tensor_name(key: str, info: Proto) -> str:
    if info.WhichOneof("encoding") != "name":
        raise UnsupportedError(f"{quoted(key)} is a sparse or ragged tensor, which is not supported")
    return str(info.name).removeprefix("^")


def _input(key: str, info: Proto, definitions: Mapping[str, Proto], version: int) -> Input:
    """What a signature leaves unsaid, the placeholder may say."""
    node = definitions.get(node_name(_tensor_name(key, info)))
    shape = protos.to_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
    if shape is None and node is not None:
        shape = declared_shape(node.op, node.attr, version)
    code = info.dtype or (node.attr["dtype"].type if node is not None and "dtype" in node.attr else 0)
    try:
        return Input(key, protos.to_dtype(code), shape)
    except UnsupportedError as error:
        raise UnsupportedError(f"input {quoted(key)}: {error}") from None


def _find_outputs(reader: Reader, signature: Proto, names: list[str]) -> list[Tensor]:
    """The tensors for keys of the signature, names in the graph, and names in the functions that it calls."""
    references = {name: name for name in names if name.partition(":")[0] in reader.definitions}
    inner = [name for name in names if name not in references and name not in signature.outputs]
    keys = [key for key in signature.outputs if inner or key in names]
    references |= {key: _tensor_name(key, signature.outputs[key]) for key in sorted(keys)}
    block = reader.read(list(references.values()))
    found = dict(zip(references, block.results, strict=True))
    nodes: dict[str, list[Node]] = {}
    for node in ancestors(block) if inner else ():
        nodes.setdefault(node.name, []).append(node)
    for name in inner:
        if node_name(name) not in nodes:
            raise unknown_output(name, [*signature.outputs, *nodes])
        node, *others = nodes[node_name(name)]
        if others:
            raise OptionError(f"{len(others) + 1} tensors in the model's functions are named {quoted(name)}")
        found[name] = Tensor(node, reader.address(name)[1])
    return [found[name] for name in names]
