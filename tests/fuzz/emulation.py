"""Runs the code of any target on this CPU.

LLVM splits wider vectors by itself, so only the dot instructions need writing out.
That tries a target's tiles, schedules and loops, and everything but LLVM's own choice of instructions.
"""

import re

from stepwell.driver.job import CompileObserver, Job
from stepwell.runtime.model import Model
from stepwell.target import target_named

_CALL = re.compile(r"call <(\d+) x (i\d+)> @llvm\.((?:x86|aarch64)\.[\w.]+)\(")

# By a part of its name: an instruction's operand type, how its first is widened, and whether it adds to sums.
_INSTRUCTIONS = {
    "pmadd.wd": ("i16", "sext", False),
    "pmaddw.d": ("i16", "sext", False),
    "pmadd.ub.sw": ("i8", "zext", False),
    "pmaddubs.w": ("i8", "zext", False),
    "vpdpbusd": ("i8", "zext", True),
    "sdot": ("i8", "sext", True),
}


def _written_out(lanes, result, name):
    """Each lane of the result is the sum of neighbouring products. One of 16 bits saturates."""
    element, widen, has_sums = next(kind for part, kind in _INSTRUCTIONS.items() if part in name)
    group = int(result[1:]) // int(element[1:])
    narrow, wide, sums = f"<{lanes * group} x {element}>", f"<{lanes * group} x i32>", f"<{lanes} x i32>"
    parameters = f"{sums} %total0, " * has_sums + f"{narrow} %a, {narrow} %b"
    lines = [] if has_sums else [f"%total0 = add {sums} zeroinitializer, zeroinitializer"]
    lines += [f"%x = {widen} {narrow} %a to {wide}", f"%y = sext {narrow} %b to {wide}"]
    lines += [f"%products = mul {wide} %x, %y"]
    for k in range(group):
        picks = ", ".join(f"i32 {lane * group + k}" for lane in range(lanes))
        lines += [f"%part{k} = shufflevector {wide} %products, {wide} poison, {sums} <{picks}>"]
        lines += [f"%total{k + 1} = add {sums} %total{k}, %part{k}"]
    if result == "i16":
        lines += [f"%low = call {sums} @llvm.smax({sums} %total{group}, {sums} splat (i32 -32768))"]
        lines += [f"%both = call {sums} @llvm.smin({sums} %low, {sums} splat (i32 32767))"]
        lines += [f"%short = trunc {sums} %both to <{lanes} x i16>", f"ret <{lanes} x i16> %short"]
    else:
        lines += [f"ret {sums} %total{group}"]
    return "\n".join([f"define internal <{lanes} x {result}> @{name}({parameters}) #0 {{", *lines, "}"])


def emulate(translation):
    """Change a translation into one for this CPU, unless it runs here already."""

    def called(match):
        lanes, result, name = match.groups()
        translation.declarations[name] = _written_out(int(lanes), result, name)
        return match[0].replace("@llvm.", "@")

    if translation.target.missing_features:
        translation.target = target_named(None)
        for symbol, text in translation.functions.items():
            translation.functions[symbol] = _CALL.sub(called, text)


class _Emulating(CompileObserver):
    def translated(self, module, translation):
        emulate(translation)


def emulated_model(source, target):
    job = Job(source, target=target, observers=[_Emulating()])
    return Model(job.program(job.imported()), threads=2)
