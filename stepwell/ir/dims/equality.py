"""What `==` and `!=` on sizes give in users' code.

The compiler compares how dims are spelled. A user who writes `require(n != 4)` means their values, so outside
the package the answer also carries the comparison that run time must make.
"""

from __future__ import annotations

import inspect
import sys
import threading
from types import FrameType
from typing import TYPE_CHECKING, Any

from stepwell.errors import UnsupportedError
from stepwell.ir import dims

if TYPE_CHECKING:
    from stepwell.ir.dims.polynomial import Dim

_last_taken = threading.local()
"""Where a comparison that only run time can decide was last used as a plain truth value."""


class Comparison:
    """It serves as the bool that comparing the spellings gives. `truth` is the comparison of the values."""

    def __init__(self, spelled: bool, truth: dims.Truth) -> None:
        self.spelled = spelled
        self.truth = truth

    def __repr__(self) -> str:
        return repr(self.spelled)

    def __bool__(self) -> bool:
        frame = sys._getframe(1)
        _last_taken.place = (frame.f_code, frame.f_lineno)
        return self.spelled

    def __index__(self) -> int:
        return int(self.spelled)

    def __radd__(self, count: int) -> int:
        return count + self.spelled

    def __and__(self, other: Comparison | dims.Truth) -> Comparison:
        other = _as_comparison(other)
        return Comparison(self.spelled and other.spelled, dims.all_of(self.truth, other.truth))

    def __or__(self, other: Comparison | dims.Truth) -> Comparison:
        other = _as_comparison(other)
        return Comparison(self.spelled or other.spelled, dims.any_of(self.truth, other.truth))

    __rand__ = __and__
    __ror__ = __or__


def _as_comparison(given: Comparison | dims.Truth) -> Comparison:
    return given if isinstance(given, Comparison) else Comparison(dims.proven(given), given)


def compared(a: Dim, b: Dim, *, wants_equal: bool) -> Any:
    """`a == b` or `a != b`, for dims that are spelled differently."""
    truth = dims.equal(a, b) if wants_equal else dims.any_of(a < b, a > b)
    return Comparison(not wants_equal, truth) if isinstance(truth, dims.Condition) else truth


def truth_of(holds: Comparison | dims.Truth, caller: FrameType) -> dims.Truth:
    """What a user's call means by this argument."""
    code, line = vars(_last_taken).pop("place", (None, 0))
    if code is caller.f_code:
        call = inspect.getframeinfo(caller, 0).positions
        if call is not None and (call.lineno or 0) <= line <= (call.end_lineno or 0):
            raise UnsupportedError(
                "sizes that only run time knows cannot be compared under `and`, `or`, `not` or `in`, or as "
                "tuples; join the comparisons with & and |"
            )
    return holds.truth if isinstance(holds, Comparison) else holds
