import os
import subprocess
import sys
from types import SimpleNamespace

import click

import fastsoftmax
from fastsoftmax import cli


def test_python_m_is_the_same_command(run):
    process = subprocess.run(
        [sys.executable, "-m", "fastsoftmax", "--version"], capture_output=True, text=True, check=True
    )
    assert process.stdout == run("--version").stdout == f"fastsoftmax, version {fastsoftmax.__version__}\n"


def test_starting_up_imports_no_optional_library():
    heavy = "{'matplotlib', 'pyarrow', 'sklearn', 'tqdm', 'scipy.sparse'}"
    code = f"import sys, fastsoftmax.cli; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_on_windows_a_pattern_arrives_whole_and_a_tilde_is_the_home(
    run, table, tmp_path, monkeypatch, capsys
):
    table = table.rename(columns={"kind": "$HOME"})
    table[::2].to_csv("part-0.csv", index=False)
    table[1::2].to_csv("part-1.csv", index=False)
    arguments = ["fastsoftmax", "train", "part-*.csv", "--label", "$HOME", "-o", "~/model.npz"]
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.setattr(sys, "argv", arguments)
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(cli, "sys", SimpleNamespace(argv=arguments, platform="win32"))
    cli.main(standalone_mode=False)
    assert "Read 120 training rows" in capsys.readouterr().err
    assert (tmp_path / "model.npz").exists()
