"""A model as it was when `compile` was called, for the variants that are compiled later."""

from __future__ import annotations

import contextlib
import copy
import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from stepwell.driver.request import Request, Source
from stepwell.errors import ModelError, reason
from stepwell.frontends.provenance import Provenance, named

T = TypeVar("T")


@dataclass(frozen=True)
class Snapshot:
    source: Source
    """An absolute path, or a copy of what was given in memory."""
    stamps: Provenance
    contents: Mapping[Path, bytes] | None
    """Those of the model's files, unless it is too unlikely that they will be needed."""

    @staticmethod
    def of(request: Request, record: Provenance, *, keeps_contents: bool) -> Snapshot:
        """`record` has the files that importing the model consulted."""
        if request.path is None:
            source = request.source
            return Snapshot(
                bytes(source) if isinstance(source, memoryview) else copy.deepcopy(source), Provenance(), None
            )
        stamps = Provenance({path.absolute(): stamp for path, stamp in record.files.items()})
        contents = None
        if keeps_contents:
            with contextlib.suppress(OSError):  # a file that has gone is no longer current either
                contents = {path: path.read_bytes() for path in stamps.files if path.is_file()}
            if not stamps.is_current():
                raise ModelError(f"{named(request.path)} changed while it was being read")
        return Snapshot(request.path.absolute(), stamps, contents)

    def use(self, reader: Callable[[Source], T]) -> T:
        """Call a reader on the model's own files if they have not changed, or else on copies."""
        if self.stamps.is_current():
            try:
                found = reader(self.source)
                if self.stamps.is_current():
                    return found
            except ModelError:
                if self.stamps.is_current():
                    raise
        if self.contents is None:
            raise ModelError(f"{named(self.source)} has changed or gone since it was compiled")
        with tempfile.TemporaryDirectory(prefix="stepwell-") as folder:
            return reader(self._unpacked(self.contents, Path(folder)))

    def _unpacked(self, contents: Mapping[Path, bytes], folder: Path) -> Path:
        def moved(path: Path) -> Path:
            return folder.joinpath(*Path(os.path.normpath(path)).parts[1:])

        assert isinstance(self.source, Path)
        try:
            for path, content in contents.items():
                moved(path).parent.mkdir(parents=True, exist_ok=True)
                moved(path).write_bytes(content)
        except OSError as error:
            raise ModelError(
                f"cannot restore {named(self.source)}, which has changed: {reason(error)}"
            ) from None
        return moved(self.source)
