"""The command line. Results go to standard output, messages to standard error."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import click

from fastsoftmax import ConvergenceWarning, __version__
from fastsoftmax.cli import options, terminal
from fastsoftmax.cli.bench import bench
from fastsoftmax.cli.demo import demo
from fastsoftmax.cli.evaluate import evaluate
from fastsoftmax.cli.export import export
from fastsoftmax.cli.inspect import inspect
from fastsoftmax.cli.machine import info, warmup
from fastsoftmax.cli.predict import predict
from fastsoftmax.cli.summary import summary
from fastsoftmax.cli.train import train
from fastsoftmax.support.spelling import spelling_options
from fastsoftmax.support.wording import plain

INTERRUPTED = 130  # as a shell reports SIGINT


class Commands(click.Group):
    """A group that reports warnings, bad input, unreadable files and divergence without a traceback."""

    def main(self, args: Sequence[str] | None = None, *others: Any, **options: Any) -> Any:
        """On Windows, Click would expand patterns and $names, quoted or not. Only ~ is expanded here."""
        if args is None and sys.platform == "win32":
            args = list(map(os.path.expanduser, sys.argv[1:]))
        return super().main(args, *others, **{**options, "windows_expand_args": False})

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with (
                warnings.catch_warnings(action="always", category=ConvergenceWarning),
                spelling_options(options.as_flag),
            ):
                warnings.showwarning = terminal.show_warning
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click exits quietly when a reader such as `head` has seen enough.
        except (ValueError, TypeError, FloatingPointError, OSError, ImportError) as error:
            raise click.ClickException("\n".join(map(plain, str(error).split("\n")))) from error
        except MemoryError as error:
            raise click.ClickException(f"Out of memory. {error}") from error
        except KeyboardInterrupt:
            terminal.say("Interrupted.")
            ctx.exit(INTERRUPTED)


@click.group(
    cls=Commands,
    commands=[train, predict, evaluate, inspect, summary, export, bench, demo, info, warmup],
    epilog=options.example("train table.csv --holdout 0.2 -o model.npz"),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="fastsoftmax")
def main() -> None:
    """Softmax regression for multi-core CPUs."""
