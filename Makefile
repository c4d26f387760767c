PYTHON ?= python3
# The tests start thousands of interpreters, which would each compile their modules afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo conda test test-slow test-conda test-compiler test-learning test-gpu matrix chaos lint api bench bench-learning

# Each job has its own environment, so that the demo does not wait for torch or Ray.
define install
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt --editable "$(1)" $(2)
	touch $@
endef

.venv-demo/installed: pyproject.toml setup.py
	$(call install,.)

# Compiling every module takes over a minute, and the tests import few of them.
.venv/installed: pyproject.toml setup.py constraints.txt
	$(call install,.[dev],--no-compile)

.venv-bench/installed: pyproject.toml setup.py constraints.txt
	$(call install,.[bench])

# conda-forge's builds of the oldest and the newest Python that xrl supports, with a torch for CPUs.
CONDA_PYTHONS ?= 3.10 3.14
conda: $(CONDA_PYTHONS:%=.venv-conda-%/installed)

.PRECIOUS: .venv-conda-%/created
.venv-conda-%/created:
	@command -v micromamba > /dev/null || \
		{ echo "This needs micromamba on the PATH, to get Python $* from conda-forge." >&2; exit 1; }
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(@D)" --override-channels \
		--channel conda-forge python=$* pip "pytorch-cpu>=2.10"
	touch $@

.venv-conda-%/installed: .venv-conda-%/created pyproject.toml setup.py
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[test]"
	touch $@

demo: .venv-demo/installed
	.venv-demo/bin/python examples/quickstart.py

# The tests that import torch have a process of their own: with torch loaded, every cluster would load it too.
TORCH = tests/learning tests/training
PYTEST = .venv/bin/python -m pytest -q --dist loadfile
define pytest
	$(PYTEST) -m "$(1) and not compiler and not learning" -n $(3) $(TORCH) $(ARGS) & learning=$$!; \
	$(PYTEST) -m "$(1) and not matrix" -n $(2) $(TORCH:%=--ignore=%) $(ARGS); \
	rest=$$?; wait $$learning && exit $$rest
endef

test: .venv/installed
	$(call pytest,not slow,4,0)

test-slow: .venv/installed
	$(call pytest,slow,3,2)

test-compiler: .venv/installed
	.venv/bin/python -m pytest -q -n auto -m compiler tests/training $(ARGS)

test-learning: .venv/installed
	.venv/bin/python -m pytest -q -n auto -m learning tests/training $(ARGS)

CONDA_TESTS = tests/actors tests/envs tests/cluster/test_platforms.py tests/cluster/test_processes.py
CONDA_EXAMPLES = tests/test_quickstart.py tests/test_training_command.py
test-conda: conda
	for python in $(CONDA_PYTHONS:%=.venv-conda-%/bin/python); do \
		$$python --version; \
		$$python -m pytest -q $(CONDA_EXAMPLES) $(ARGS) & examples=$$!; \
		$$python -m pytest -q -n 3 --dist loadfile -m "not slow" $(CONDA_TESTS) $(ARGS); \
		rest=$$?; wait $$examples && [ $$rest = 0 ] || exit 1; \
	done

# Needs a CUDA GPU to itself.
test-gpu: .venv/installed
	TEST_DEVICE=cuda .venv/bin/python -m pytest -q tests/gpu $(ARGS)
	TEST_DEVICE=cuda .venv/bin/python -m pytest -q -n 4 --dist loadfile -m "" tests/training $(ARGS)

# These two make network namespaces, so they need root, iproute2 and nftables.
matrix: .venv/installed
	.venv/bin/python -m pytest -q -n 4 -m "matrix or not matrix" -rfEsP \
		$(shell grep -l mark.matrix tests/hosts/test_*.py) $(ARGS)

chaos: .venv/installed
	.venv/bin/python -m tests.hosts.chaos $(if $(SEED),--seed $(SEED)) $(if $(SECONDS),--seconds $(SECONDS))

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

api: .venv/installed
	.venv/bin/python docs/make_api.py

bench: .venv-bench/installed
	.venv-bench/bin/python -m compileall -q xrl benchmarks
	.venv-bench/bin/python -m benchmarks $(ARGS)

bench-learning:
	$(MAKE) bench ARGS="training learning evidence"
