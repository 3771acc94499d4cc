import subprocess
import sys

import fastsoftmax


def test_python_m_is_the_same_command(run):
    process = subprocess.run(
        [sys.executable, "-m", "fastsoftmax", "--version"], capture_output=True, text=True, check=True
    )
    assert process.stdout == run("--version").stdout == f"fastsoftmax, version {fastsoftmax.__version__}\n"
