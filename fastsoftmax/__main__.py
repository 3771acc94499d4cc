"""`python -m fastsoftmax` is the `fastsoftmax` command."""

from fastsoftmax.cli import main

if __name__ == "__main__":
    main(prog_name="fastsoftmax")
