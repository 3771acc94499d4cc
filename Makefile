# Each target installs what it needs into .venv. ARGS reaches the command:
#   make bench ARGS='-k "softmax and float32"'
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-arm test-windows wheel soak bench bench-arena bench-solvers bench-everyday bench-sweeps bench-hard bench-scaling bench-loading bench-tables bench-large bench-page lint

run: .venv/has-package
	$(BIN)/fastsoftmax demo $(ARGS)

test: .venv/has-dev
	$(BIN)/pytest $(ARGS)

# Each takes minutes under QEMU, and measures nothing that depends on the CPU.
TOO_SLOW_arm := -k 'not scratch_memory'

test-arm test-windows: test-%:
	tools/emulate.sh $* $(or $(ARGS),tests/kernels tests/test_quick.py $(TOO_SLOW_$*))

wheel: .venv/has-package
	$(BIN)/python tools/wheel.py

soak: .venv/has-dev
	$(BIN)/python tests/soak.py $(ARGS)

# OpenBLAS picks its own best kernels, and its idle threads sleep instead of spinning on the cores that
# the next contender needs. It reads these variables once, when it loads.
FAIR_BLAS := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE OPENBLAS_THREAD_TIMEOUT=4

bench: .venv/has-bench
	$(FAIR_BLAS) $(BIN)/pytest bench --benchmark-quiet $(ARGS)

bench-arena: .venv/has-bench
	$(FAIR_BLAS) $(BIN)/python -m bench.arena $(ARGS)

bench-solvers: .venv/has-bench
	$(FAIR_BLAS) $(BIN)/python -m bench.solvers $(ARGS)

bench-loading: .venv/has-bench
	$(BIN)/python -m bench.loading $(ARGS)

bench-tables: .venv/has-bench
	$(FAIR_BLAS) $(BIN)/python -m bench.tables $(ARGS)

bench-large: .venv/has-dask
	$(FAIR_BLAS) $(BIN)/python -m bench.large $(ARGS)

bench-everyday: .venv/has-bench
	$(FAIR_BLAS) $(BIN)/python -m bench.everyday $(ARGS)

bench-sweeps: .venv/has-bench
	$(FAIR_BLAS) $(BIN)/python -m bench.sweeps $(ARGS)

bench-scaling: .venv/has-bench
	$(FAIR_BLAS) $(BIN)/python -m bench.scaling $(ARGS)

bench-hard: .venv/has-bench
	$(BIN)/python -m bench.hard $(ARGS)

bench-page: .venv/has-bench
	$(FAIR_BLAS) $(BIN)/python -m bench.page $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-package: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-dev .venv/has-bench .venv/has-dask .venv/has-tables .venv/has-torch: .venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@ .venv/has-package
