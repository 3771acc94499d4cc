"""The command line. Results go to standard output, messages to standard error."""

from typing import Any

import click

from fastsoftmax import __version__
from fastsoftmax.cli.demo import demo
from fastsoftmax.cli.train import train


class Commands(click.Group):
    """A group that reports bad input, unreadable files and divergence without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click exits quietly when a reader such as `head` has seen enough.
        except (ValueError, TypeError, FloatingPointError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(f"Out of memory. {error}") from error


@click.group(cls=Commands, commands=[demo, train], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="fastsoftmax")
def main() -> None:
    """Softmax regression for multi-core CPUs."""
