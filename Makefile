PYTHON ?= python3
BIN := .venv/bin

# Mesa complains on stderr when this is unset, as it is in containers.
export XDG_RUNTIME_DIR ?= /tmp

.PHONY: demo test lint bench clean vulkan

demo: .venv/demo.installed vulkan
	$(BIN)/python examples/digits.py

test: .venv/dev.installed vulkan
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/demo.installed vulkan
	$(BIN)/python -m benchmarks

clean:
	rm -rf .venv .hypothesis .*_cache build dist

vulkan:
	@sh scripts/ensure-vulkan.sh

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
