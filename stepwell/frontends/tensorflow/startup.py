"""What loading a model does to its variables and tables: it restores them, and then runs an initialiser."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from stepwell.dialects import shapes
from stepwell.dialects.define import check
from stepwell.errors import ModelError
from stepwell.frontends.graph import Graph
from stepwell.frontends.tensorflow import protos
from stepwell.frontends.tensorflow.checkpoint import Checkpoint, Part
from stepwell.frontends.tensorflow.nodes import Block, Node, Program, Scope, Tensor
from stepwell.frontends.tensorflow.protos import Proto
from stepwell.frontends.tensorflow.reader import Library, Reader, node_name
from stepwell.frontends.tensorflow.schedule import ancestors, resource_of, schedule, writes_resource
from stepwell.frontends.tensorflow.translation import CONVERTERS, Translation
from stepwell.frontends.tensorflow.vocabulary import FROM_TEXT, read_vocabulary
from stepwell.ir import Array

_FILLING_TABLES = ("InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2")
_INSERTING = ("LookupTableInsert", "LookupTableInsertV2")


def _identity(resource: Node) -> tuple[str, bytes]:
    """Tables that functions make may all have one name, and differ only in the name that they share by."""
    is_shared = "Table" in resource.kind and "shared_name" in resource.attributes
    shared = resource.attributes["shared_name"].s if is_shared else b""
    return ("", shared) if shared else (resource.name, b"")


class _Writes:
    """The nodes behind some ops that write to variables and tables, in order."""

    def __init__(self, library: Library, definitions: Mapping[str, Proto], roots: Sequence[str]) -> None:
        self.scope = Scope()
        block = Reader(library, definitions, {}, self.scope).read(
            [f"^{node_name(name)}" for name in roots if name]
        )
        self._by_resource: dict[tuple[str, bytes], list[Node]] = {}
        for node in filter(writes_resource, ancestors(block)):
            self._by_resource.setdefault(_identity(resource_of(node)), []).append(node)

    def to(self, resource: Node) -> list[Node]:
        return self._by_resource.get(_identity(resource), [])


class Restored:
    """What the checkpoint holds, found from the ops that would restore it, in TensorFlow 1 and 2 alike."""

    def __init__(
        self, library: Library, definitions: Mapping[str, Proto], op: str, checkpoint: Checkpoint
    ) -> None:
        self._writes = functools.cache(lambda: _Writes(library, definitions, [op]))
        self._checkpoint = checkpoint

    def stored(self, resource: Node) -> list[Array]:
        """A variable's value, or a table's keys and values. Nothing, if they are not in the checkpoint."""
        for node in self._writes().to(resource):
            sources = [tensor.source() for tensor in node.inputs[1:]]
            if sources and all(source.node.kind == "RestoreV2" for source in sources):
                return list(map(self._read, sources))
        return []

    def _read(self, restored: Tensor) -> Array:
        key, part = (
            tensor.source().node.attributes["value"].tensor.string_val[restored.port : restored.port + 1]
            for tensor in restored.node.inputs[1:3]
        )
        return self._checkpoint.read(key[0], Part.parse(part[0]) if part and part[0] else None)


class Startup:
    """Only what a model's outputs use is worked out, so the rest of the initialiser may be unsupported."""

    def __init__(
        self,
        library: Library,
        definitions: Mapping[str, Proto],
        initializers: Sequence[str],
        restored: Restored | None,
        assets: Mapping[str, Path],
    ) -> None:
        """`assets` has the file whose path each of some nodes is fed."""
        self._assets = assets
        self._writes = functools.cache(lambda: _Writes(library, definitions, initializers))
        self._restored = restored

    def variable(self, node: Node) -> Array:
        if not (writes := self._writes().to(node)):
            return _Before(self).variable(node)
        return self._run(writes, [], resource_of(writes[0]))[0]

    def table(self, node: Node) -> tuple[Array, Array]:
        writes, stored = self._writes().to(node), self.stored(node)
        others = [
            (w.name, w.kind) for w in writes if w.kind not in (*_FILLING_TABLES, *_INSERTING, *FROM_TEXT)
        ]
        CONVERTERS.require_support(others)
        parts = [stored] if stored else []
        for write in writes:
            if write.kind in FROM_TEXT:
                given = read_vocabulary(write, node, self._asset(write.inputs[1]))
            else:
                given = self._run([], write.inputs[1:3])
            parts = [*parts, given] if write.kind in _INSERTING else [given]
        check(parts, "nothing in the model fills this table")
        keys = np.concatenate([keys.reshape(-1) for keys, _ in parts])
        values = np.concatenate(
            [values.reshape(keys.size, *values.shape[keys.ndim :]) for keys, values in parts]
        )
        return keys, values

    def _asset(self, path: Tensor) -> Path:
        """TensorFlow 2 passes an asset's path through a variable."""
        source = path.source().node
        if source.kind == "ReadVariableOp" and (writes := self._writes().to(resource_of(source))):
            source = writes[-1].inputs[1].source().node
        check(source.name in self._assets, "its table is in a file that is not among the model's assets")
        return self._assets[source.name]

    def stored(self, node: Node) -> list[Array]:
        return self._restored.stored(node) if self._restored else []

    def unset(self) -> ModelError:
        if self._restored:
            return ModelError("the SavedModel stores no value for this variable")
        return ModelError(
            "a GraphDef holds no values for its variables; freeze it, or give the SavedModel folder"
        )

    def is_set_outright(self, node: Node) -> bool:
        return any(write.kind in ("Assign", "AssignVariableOp") for write in self._writes().to(node)[:1])

    def _run(
        self, writes: Sequence[Node], results: Sequence[Tensor], variable: Node | None = None
    ) -> list[Array]:
        """Some of the initialiser's tensors, and what it leaves in a variable."""
        block = Block(self._writes().scope, list(results), list(writes))
        read, graph = schedule(block), Graph()
        with graph.active():
            translation = Translation(Program({}, (), block, _Before(self)), read, graph, keeps_state=False)
            values = translation.run(block) + ([translation.variables[variable].value] if variable else [])
            return [shapes.static(value, "what the initialiser computes") for value in values]


class _Before:
    """The variables and tables as the initialiser finds them."""

    def __init__(self, startup: Startup) -> None:
        self._startup = startup

    def variable(self, node: Node) -> Array:
        if stored := self._startup.stored(node):
            return stored[0]
        if self._startup.is_set_outright(node):
            return np.zeros((), protos.to_dtype(node.attributes["dtype"].type))
        raise self._startup.unset()

    def table(self, node: Node) -> tuple[Array, Array]:
        raise ModelError("the initialiser reads a table, which is not supported")
