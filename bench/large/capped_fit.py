"""Fit files under a cap on private memory: `python -m bench.large.capped_fit BYTES X.npy y.npy`."""

import json
import resource
import sys
import time


def main(cap: int, features: str, labels: str) -> None:
    """Print the fit's figures as JSON."""
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    # The libraries load under the cap too.
    import numpy as np

    import fastsoftmax as fs

    try:
        np.empty(cap, np.uint8)
    except MemoryError:
        pass
    else:
        sys.exit("this system does not enforce RLIMIT_DATA")
    start = time.perf_counter()
    model = fs.train(np.load(features, mmap_mode="r"), np.load(labels), progress=False)
    figures = {"seconds": time.perf_counter() - start, "converged": model.converged}
    print(json.dumps(figures | {"iterations": len(model.history), "error": model.history[-1].error}))


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
