"""Options of sessions and of runs. Those that tune ONNX Runtime's own machinery are kept, and do nothing."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import NoReturn

from stepwell.errors import quoted
from stepwell.onnxruntime.capi import onnxruntime_pybind11_state as errors


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def refuse(what: str, advice: str = "") -> NoReturn:
    raise errors.NotImplemented(
        f"stepwell.onnxruntime does not support {what}" + f"; {advice}" * bool(advice)
    )


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no configuration entry {quoted(key)}")
    return entries[key]


@dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    """0 for as many as the process may use."""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict)
    _sizes_by_name: dict[str, int] = field(default_factory=dict)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = size

    def has_providers(self) -> bool:
        return False

    def add_initializer(self, name: str, value: object) -> None:
        refuse("add_initializer", "put the weights in the model")

    def add_external_initializers(self, names: object, values: object) -> None:
        refuse("add_external_initializers", "put the weights in the model, or in a file beside it")

    def add_external_initializers_from_files_in_memory(
        self, names: object, buffers: object, sizes: object
    ) -> None:
        refuse("add_external_initializers_from_files_in_memory", "put the weights in the model")

    def register_custom_ops_library(self, path: str) -> None:
        refuse("libraries of custom ops", "add the ops with stepwell.extend")

    def _check(self) -> None:
        """Refuse the options that promise a file which would never come."""
        if self.optimized_model_filepath:
            refuse("optimized_model_filepath", "leave it empty, since the compile cache serves that purpose")
        if self._entries.get("ep.context_enable", "0") != "0":
            refuse("ep.context_enable", "Model.save serves that purpose")


@dataclass(slots=True)
class RunOptions:
    terminate: bool = False
    """Refuses the runs that have not yet begun."""
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> None:
        refuse("LoRA adapters", "merge the adapter into the model")
