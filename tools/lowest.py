"""Print the lowest version of each dependency that users can install, as pip's constraints."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
extras = [
    each
    for name, some in project["optional-dependencies"].items()
    if name not in ("bench", "dev", "torch")
    for each in some
]
for requirement in project["dependencies"] + extras:
    if not requirement.startswith("fastsoftmax"):
        floor = re.fullmatch(r"([\w-]+)(\[.*\])?>=([\d.]+)", requirement)
        assert floor, f"{requirement} has no plain lower bound"
        print(f"{floor[1]}=={floor[3]}")
