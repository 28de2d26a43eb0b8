"""TensorFlow models: GraphDef files and SavedModel folders.

`graph_def` and `saved_model` find a model's inputs and outputs. `reader` and `frames` turn its nodes into one
graph with nested branches and loops, `schedule` orders what the outputs need, and `translation` runs the
converters in `ops`.
"""

from __future__ import annotations

from pathlib import Path

from stepwell.frontends.options import ImportOptions
from stepwell.frontends.provenance import consulted
from stepwell.frontends.tensorflow import ops, waivers  # noqa: F401
from stepwell.frontends.tensorflow.graph_def import read_graph_def
from stepwell.frontends.tensorflow.translation import CONVERTERS, translate
from stepwell.ir import Module

__all__ = ["CONVERTERS", "import_model"]

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


def import_model(path: Path | bytes, options: ImportOptions) -> Module:
    if isinstance(path, bytes):
        return translate(read_graph_def(path, options), options)
    if path.is_dir():
        path = min(entry for entry in path.iterdir() if entry.name.lower() in _SAVED_MODEL_FILES)
    if path.name.lower() in _SAVED_MODEL_FILES:
        # Its schemas take time to load, and a GraphDef does not need them.
        from stepwell.frontends.tensorflow.saved_model import read_saved_model

        for file in path.parent.glob("variables/variables.*"):  # a later variant may be the first to read it
            consulted(file)
        return translate(read_saved_model(path, options), options)
    return translate(read_graph_def(path, options), options)
