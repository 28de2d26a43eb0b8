"""`InferenceSession`: a compiled model, called as ONNX Runtime's are."""

from __future__ import annotations

import copy
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from stepwell.api import compiling
from stepwell.errors import InputError, ModelError, StepwellError, UnsupportedError, quoted, reason
from stepwell.frontends.onnx.reader import read_model
from stepwell.frontends.provenance import named
from stepwell.onnxruntime.binding import IOBinding
from stepwell.onnxruntime.capi import onnxruntime_pybind11_state as errors
from stepwell.onnxruntime.description import Description, ModelMetadata, NodeArg
from stepwell.onnxruntime.options import RunOptions, SessionOptions, refuse
from stepwell.onnxruntime.values import OrtValue

PROVIDER = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
Names = Sequence[str] | None

_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


class MissingInputs(InputError, ValueError):
    """ONNX Runtime raises a `ValueError` for this."""


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: object = None,
        **tuning: object,
    ) -> None:
        """Compile an ONNX model. Other keywords, such as `disabled_optimizers`, cannot change a result."""
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        options = self._options = copy.deepcopy(sess_options or SessionOptions())
        options._check()
        self.set_providers(providers)
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes)
        # Applications read these two, though ONNX Runtime calls them private.
        self._model_path = None if isinstance(source, bytes) else str(source)
        self._model_bytes = source if isinstance(source, bytes) else None
        self._description = Description(_parsed(source), options)
        try:
            self._model = compiling.compile(
                _for_compile(source, options),
                shapes=self._description.fixed_shapes,
                threads=options.intra_op_num_threads if options.intra_op_num_threads > 0 else None,
            )
        except StepwellError as error:
            raise _renamed(error) from None
        self._description.complete(self._model.outputs)
        self._dtypes = {spec.name: spec.dtype for spec in self._model.inputs}
        self._positions = {spec.name: k for k, spec in enumerate(self._model.outputs)}

    def get_inputs(self) -> list[NodeArg]:
        return copy.deepcopy(self._description.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return copy.deepcopy(self._description.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return copy.deepcopy(self._description.defaults)

    def get_modelmeta(self) -> ModelMetadata:
        return self._description.metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: Providers | None = None, provider_options: object = None) -> None:
        """Any but the CPU's is passed over with a warning, as in a build of ONNX Runtime that lacks it."""
        for provider in providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) != PROVIDER:
                warnings.warn(f"the provider {quoted(name)} is not available; using {PROVIDER}", stacklevel=2)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    def enable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    def end_profiling(self) -> str:
        if self._options.enable_profiling:
            refuse("ONNX Runtime's profiles", "use `stepwell bench --profile`")
        return ""

    def run(
        self, output_names: Names, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them."""
        if run_options is not None and run_options.terminate:
            raise errors.Fail("the run's options say to terminate")
        names = output_names or self._positions
        for name in names:
            if name not in self._positions:
                listing = ", ".join(map(quoted, self._positions))
                raise errors.InvalidArgument(
                    f"the model has no output {quoted(name)}; its outputs are {listing}"
                )
        inputs = self._checked(input_feed)
        try:
            outputs = self._model.run(inputs)
        except StepwellError as error:
            raise _renamed(error) from None
        return [self._as_declared(name, outputs[self._positions[name]]) for name in names]

    def _checked(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        inputs = {
            name: x.numpy() if isinstance(x, OrtValue) else x for name, x in feed.items() if x is not None
        }
        if missing := [name for name in self._dtypes if name not in inputs]:
            raise MissingInputs("missing input " + ", ".join(map(quoted, missing)))
        for name, dtype in self._dtypes.items():
            if isinstance(array := inputs[name], np.ndarray) and array.dtype != dtype:
                raise errors.InvalidArgument(f"input {quoted(name)} must be {dtype}, but is {array.dtype}")
        return inputs

    def _as_declared(self, name: str, array: Any) -> Any:
        labels = self._description.labels.get(name)
        if labels is None:
            return array
        return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(array).tolist()]

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, and call back with the outputs, `user_data`, and an error's text or ""."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, failure = self.run(output_names, feed, run_options), ""
            except StepwellError as error:
                outputs, failure = [], str(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._places:
            raise errors.InvalidArgument("no output is bound")
        iobinding._receive(self.run(list(iobinding._places), iobinding._inputs, run_options))


def _parsed(source: Path | bytes) -> onnx.ModelProto:
    try:
        return read_model(source)
    except OSError as error:
        raise errors.NoSuchFile(f"cannot read {named(source)}: {reason(error)}") from None
    except ModelError as error:
        raise errors.InvalidProtobuf(str(error)) from None


def _for_compile(source: Path | bytes, options: SessionOptions) -> Path | bytes | onnx.ModelProto:
    """A session takes a file of any name, and bytes whose weights are in a folder that its options name."""
    if isinstance(source, Path) and source.suffix.lower() == ".onnx":
        return source
    folder = source.parent if isinstance(source, Path) else options._entries.get(_WEIGHTS_FOLDER)
    if folder is None:
        return source
    model = _parsed(source)
    try:
        onnx.load_external_data_for_model(model, str(folder))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"cannot read the weights of {named(source)}: {reason(error)}") from None
    return model


def _renamed(error: StepwellError) -> StepwellError:
    kinds = {
        InputError: errors.InvalidArgument,
        UnsupportedError: errors.NotImplemented,
        ModelError: errors.InvalidGraph,
    }
    return next((new for old, new in kinds.items() if isinstance(error, old)), errors.Fail)(str(error))
