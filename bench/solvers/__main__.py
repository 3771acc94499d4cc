"""Race Exact against its peers to a gap of 1e-4, and save tables and plots in bench/results."""

import argparse
import os
from importlib.util import find_spec

# A peer's process imports this module again, so the rest of the package, and Numba, load in main().
from tests.problems import REFERENCE, generate, generate_text

from .peers import DEFAULT, PEERS

PROBLEMS = {
    "small": lambda: generate(200, 384, 10),
    **REFERENCE,
    "text": lambda: generate_text(30_000, 50_000, 20),
    "correlated": lambda: generate(30_000, 256, 30, decay=1.0),
}
USUAL = ["small", *REFERENCE, "probe", "scaling"]
CAP_SECONDS = 300
# Peers stall on bean, so none cuts the others short. A lower cap only weakens the bound on our lead.
LOWER_CAPS = {"bean": 10}


def _arguments() -> argparse.Namespace:
    names = [*PROBLEMS, "probe", "scaling"]
    parser = argparse.ArgumentParser(prog="python -m bench.solvers", description=__doc__)
    choice = f"any of {', '.join(names)} (default: {' '.join(USUAL)})"
    parser.add_argument("problems", nargs="*", default=USUAL, metavar="problem", help=choice)
    parser.add_argument("--cap", type=float, metavar="SECONDS", help="a peer's time (300, but 10 on bean)")
    parser.add_argument("--full", action="store_true", help="let peers run on when they can no longer win")
    parser.add_argument("--peer", action="append", choices=PEERS, help="race only this peer; may be repeated")
    parser.add_argument("-C", type=float, help="another C; f* is then the best that any solver reaches")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.problems if name not in names]:
        parser.error(f"no problem is called {unknown[0]!r}; choose from {', '.join(names)}")
    return arguments


def _rivals(problem: str, full: bool) -> list[str]:
    return [name for name in PEERS if name != DEFAULT or full or problem in ("iris", "small")]


def main() -> None:
    arguments = _arguments()
    from threadpoolctl import threadpool_limits

    from .. import machine, report
    from . import ours, probe, race, tables

    # The peers' processes inherit these.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = str(machine.THREADS)
    threadpool_limits(machine.THREADS)
    races, sections = [], []
    for name in arguments.problems:
        if name == "scaling":
            sections.append(tables.scaling(ours.scaling()))
        elif name == "probe":
            sections.append(probe.section())
        else:
            try:
                problem = PROBLEMS[name]()
            except (FileNotFoundError, ModuleNotFoundError) as error:
                sections.append(f"## {name}\n\nSkipped: {error}.\n")
            else:
                if arguments.C not in (None, problem.C):
                    problem = problem._replace(C=arguments.C, optimum=None)
                rivals = arguments.peer or _rivals(name, arguments.full)
                cap = arguments.cap or LOWER_CAPS.get(name, CAP_SECONDS)
                races.append(race.run(name, problem, rivals, cap, arguments.full))
                sections.append(tables.details(races[-1]))
        print(sections[-1], flush=True)

    summary = "\n".join([tables.header(arguments.full), tables.overview(races)])
    path = report.save("\n".join([summary, *sections]))
    print(f"{summary}\nSaved as {path}")
    for outdated in path.parent.glob(f"{path.stem}-*.png"):
        outdated.unlink()
    if not find_spec("matplotlib"):
        print("No plots: matplotlib is not installed.")
    elif races:
        from . import plots

        for label, shown in {"overview": races, **{each.name: [each] for each in races}}.items():
            plots.save(shown, path.with_name(f"{path.stem}-{label}.png"))


if __name__ == "__main__":
    main()
