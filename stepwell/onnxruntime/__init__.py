"""ONNX Runtime's Python interface, on stepwell. docs/onnxruntime.md says how much of it there is."""

from __future__ import annotations

import sys

from stepwell.onnxruntime import capi, session
from stepwell.onnxruntime.binding import IOBinding
from stepwell.onnxruntime.description import ModelMetadata, NodeArg
from stepwell.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from stepwell.onnxruntime.session import PROVIDER, InferenceSession
from stepwell.onnxruntime.values import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

__version__ = "1.32.0"
"""The release of ONNX Runtime whose interface this follows. Applications test it for features."""


def install() -> None:
    """Make every later `import onnxruntime` in this process give this module."""
    errors = sys.modules[f"{capi.__name__}.onnxruntime_pybind11_state"]
    sys.modules["onnxruntime"] = sys.modules[__name__]
    sys.modules["onnxruntime.capi"] = capi
    parts = {
        "onnxruntime_pybind11_state": errors,
        "_pybind_state": errors,
        "onnxruntime_inference_collection": session,
    }
    for name, module in parts.items():
        sys.modules[f"onnxruntime.capi.{name}"] = module
        setattr(capi, name, module)


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"stepwell, with the interface of ONNX Runtime {__version__}"


def set_seed(seed: int) -> None:
    """Each new session draws the same random numbers already."""


def set_default_logger_severity(level: int) -> None:
    """Nothing is logged."""


def set_default_logger_verbosity(level: int) -> None:
    """Nothing is logged."""


def disable_telemetry_events() -> None:
    """There is no telemetry."""


def enable_telemetry_events() -> None:
    """There is no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """There are no libraries to load."""
