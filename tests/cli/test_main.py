import subprocess
import sys

import fastsoftmax


def test_python_m_is_the_same_command(run):
    process = subprocess.run(
        [sys.executable, "-m", "fastsoftmax", "--version"], capture_output=True, text=True, check=True
    )
    assert process.stdout == run("--version").stdout == f"fastsoftmax, version {fastsoftmax.__version__}\n"


def test_starting_up_imports_no_optional_library():
    heavy = "{'matplotlib', 'pyarrow', 'sklearn', 'tqdm', 'scipy.sparse'}"
    code = f"import sys, fastsoftmax.cli; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
