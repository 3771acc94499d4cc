"""Time fits with the package in another folder: `python released.py FOLDER`, with pickles in and out."""

import pickle
import sys
import time
import warnings


def serve() -> None:
    sys.path[0] = sys.argv[1]
    import fastsoftmax as fs

    warnings.simplefilter("ignore")
    while request := pickle.load(sys.stdin.buffer):
        X, y, options = request
        began = time.perf_counter()
        fs.train(X, y, **options)
        pickle.dump(time.perf_counter() - began, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
