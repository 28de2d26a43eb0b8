"""The `stepwell` command. Each subcommand has a module of its own."""

from __future__ import annotations

import sys
import warnings

import typer

from stepwell.cli import bench, check, compile, explain, export, extensions, inspect, opt, run
from stepwell.cli.options import with_group_spread
from stepwell.errors import StepwellError

app = typer.Typer(
    help="Compile trained PyTorch, ONNX, Paddle, TensorFlow, TFLite and JAX models to fast CPU code.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
)
for command in (
    run.run,
    compile.compile,
    export.export,
    inspect.inspect,
    opt.opt,
    check.check,
    bench.bench,
    explain.explain,
):
    app.command()(with_group_spread(command))
app.callback()(extensions.load)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app()
    except StepwellError as error:
        sys.exit(f"error: {error}")
