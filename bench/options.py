"""Time masks and clipping against the plain calls, and weigh a language model's head against PyTorch's."""

import argparse
from functools import partial

import numpy as np

import fastsoftmax as fs
from fastsoftmax.cli.timing import fastest
from tests.memory import peak_memory

from . import report
from .answers import arrays
from .cases import CLIP, HEAD_SHAPE, MORE_SHAPES, Case, make_inputs
from .contenders import CONTENDERS, load

LEGEND = """\
Each cost is the time with the option over the time without it, in float32. Scratch memory is the peak of what
malloc has handed out, less the gradients themselves.
"""


def _cost(plain: partial, turns: int, **option: object) -> str:
    calls = [plain, partial(plain, **option)]
    for call in calls:
        call()
    without, given = fastest(calls, turns, 0.05)
    return f"{given / without:.2f}×"


def _masks(turns: int) -> list[list[str]]:
    rows = []
    for shape in MORE_SHAPES["causal_softmax"]:
        z, causal = make_inputs(Case("causal_softmax", shape, "float32"))
        random = np.random.default_rng(0)
        masks = {"causal": causal, "padding": random.random((len(z), 1, z.shape[2])) < 0.8, "full": z > -2}
        for name, mask in masks.items():
            kernels = partial(fs.softmax, z, out=np.empty_like(z)), partial(fs.logsumexp, z)
            costs = [f"{each.func.__name__} {_cost(each, turns, where=mask)}" for each in kernels]
            rows.append([f"a {name} mask", report.dimensions(z.shape), ", ".join(costs)])
    return rows


def _clipping(turns: int) -> list[list[str]]:
    rows = []
    for shape in MORE_SHAPES["clipped_gradient"]:
        inputs = make_inputs(Case("clipped_gradient", shape, "float32"))
        plain = partial(fs.accumulate_gradient, *inputs, *map(np.zeros_like, inputs[2:]))
        rows.append(["clipping", report.dimensions(shape), _cost(plain, turns, clip=CLIP)])
    return rows


def _scratch(contender: str) -> str:
    call = load(contender).head_gradients(*make_inputs(Case("head_gradients", HEAD_SHAPE, "float32")))
    results = sum(
        each.nbytes for each in arrays(call())[: 3 if contender == "ours" else 4]
    )  # ours has grad_X
    with peak_memory() as peak:
        call()
    return f"{CONTENDERS[contender].title} {(peak[0] - results) / 2**20:,.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.options", description=__doc__)
    parser.add_argument("--turns", type=int, default=5, help="turns for each call (5)")
    turns = parser.parse_args().turns
    memory = ", ".join(_scratch(name) for name in ("ours", "torch") if CONTENDERS[name].installed)
    rows = [
        *_masks(turns),
        *_clipping(turns),
        ["a head's scratch memory", report.dimensions(HEAD_SHAPE), memory],
    ]
    report.publish(report.compose("options", LEGEND, report.table(["work", "shape", "cost"], rows)))


if __name__ == "__main__":
    main()
