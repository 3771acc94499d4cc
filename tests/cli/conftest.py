import pytest
from click.testing import CliRunner

from fastsoftmax.cli import main


@pytest.fixture
def run():
    """Run the command line in this process. An exception that would print a traceback fails the test."""
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
