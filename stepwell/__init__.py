"""An MLIR-style tensor compiler: trained models in, fast CPU code out."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from stepwell.errors import (
    CompilerError,
    InputError,
    ModelError,
    OptionError,
    StepwellError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from stepwell import extend, nn
    from stepwell.api.building import Graph
    from stepwell.api.compiling import compile, load
    from stepwell.api.modules import evaluate, import_model, parse
    from stepwell.ir import Module
    from stepwell.ir.passes import Pass
    from stepwell.lowering.pipeline import Pipeline
    from stepwell.runtime.model import Model
    from stepwell.runtime.spec import TensorSpec

__all__ = [
    "CompilerError",
    "Graph",
    "InputError",
    "Model",
    "ModelError",
    "Module",
    "OptionError",
    "Pass",
    "Pipeline",
    "StepwellError",
    "TensorSpec",
    "UnsupportedError",
    "compile",
    "evaluate",
    "extend",
    "import_model",
    "load",
    "nn",
    "parse",
]

# Names are imported when they are first used, so that running a saved model does not load the compiler.
_HOMES = {
    **dict.fromkeys(["compile", "load"], "api.compiling"),
    **dict.fromkeys(["Module", "evaluate", "import_model", "parse"], "api.modules"),
    "Graph": "api.building",
    "Model": "runtime.model",
    "Pass": "ir.passes",
    "Pipeline": "lowering.pipeline",
    "TensorSpec": "runtime.spec",
}


def __getattr__(name: str) -> Any:
    if name in ("extend", "nn", "onnxruntime"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
