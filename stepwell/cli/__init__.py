"""The `stepwell` command. Each subcommand has a module of its own."""

from __future__ import annotations

import sys
import warnings

import typer

from stepwell.cli import bench, check, compile, explain, export, extensions, inspect, opt, run
from stepwell.errors import StepwellError

app = typer.Typer(
    help="Compile trained ONNX, Paddle, TensorFlow and TFLite models to fast CPU code.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(run.run)
app.command()(compile.compile)
app.command()(export.export)
app.command()(inspect.inspect)
app.command()(opt.opt)
app.command()(check.check)
app.command()(bench.bench)
app.command()(explain.explain)
app.callback()(extensions.load)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app()
    except StepwellError as error:
        sys.exit(f"error: {error}")
