"""Translates a module of loops to the text of an LLVM module. Each family of ops registers its writers."""

from __future__ import annotations

from stepwell.codegen import arithmetic, control, failures, memory, vectors  # noqa: F401
from stepwell.codegen.translation import Translation
from stepwell.codegen.writer import Writer
from stepwell.ir import Module, Op
from stepwell.target import Target


def translate(
    module: Module, target: Target, *, prefix: str = "stepwell", profile: bool = False
) -> Translation:
    translation = Translation(target, prefix, profile)
    for function in module.body.ops:
        write_function(translation, function)
    return translation


def write_function(translation: Translation, function: Op) -> None:
    (body,) = function.regions
    writer = Writer(translation, function["name"])
    writer.names.update({argument: writer.fresh() for argument in body.arguments})
    parameters = "".join(f", {writer.typed(argument)}" for argument in body.arguments)
    writer.write_region(body)
    if function["name"] == "main":
        writer.do("ret i32 0")
        # It runs once for each call and may be very long, so it is worth compiling quickly, not well.
        writer.finish(f"i32 @{translation.prefix}_run(ptr %c, ptr %weights{parameters}) #0 noinline optnone")
    else:
        writer.do("ret void")
        signature = f"{translation.linkage} void @{writer.symbol}(ptr %c{parameters})"
        writer.finish(f"{signature} #0 noinline")
        translation.signatures[writer.symbol] = signature
