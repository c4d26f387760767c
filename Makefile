PYTHON ?= python3

.PHONY: demo test lint bench

# Each job has its own environment, so that the demo does not wait for torch or Ray.
define install
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt --editable "$(1)"
	touch $@
endef

.venv-demo/installed: pyproject.toml setup.py
	$(call install,.)

.venv/installed: pyproject.toml setup.py constraints.txt
	$(call install,.[dev])

.venv-bench/installed: pyproject.toml setup.py constraints.txt
	$(call install,.[bench])

demo: .venv-demo/installed
	.venv-demo/bin/python examples/quickstart.py

test: .venv/installed
	.venv/bin/python -m pytest -q -n 3 --dist loadfile $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

bench: .venv-bench/installed
	.venv-bench/bin/python -m compileall -q xrl benchmarks
	.venv-bench/bin/python -m benchmarks $(ARGS)
