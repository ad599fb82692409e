PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: sweep head test test-slow lint constraints

sweep: $(READY)
	$(BIN)/python -m orchestrator.sweep search_spaces/ablation.yaml $(ARGS)

head: $(READY)
	$(BIN)/mtsweep head $(ARGS)

test: $(READY)
	$(BIN)/pytest -m "not slow" --numprocesses 2 --dist worksteal $(ARGS)

test-slow: $(READY)
	$(BIN)/pytest -m slow $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins what .venv holds now. Local version labels such as +cpu differ between machines.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mtsweep needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv; the first time takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[deepspeed,dashboards,trackers,exports,dev]"
	touch $@
