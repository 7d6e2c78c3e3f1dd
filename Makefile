PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: .venv/installed
	$(BIN)/python examples/match_scans.py runs/demo_match
	$(BIN)/python train.py --config=configs/demo.py
	$(BIN)/python evaluate.py --workdir=runs/demo --limit=25
	@echo "Pictures: runs/demo_match/match.html (shipped model), runs/demo/match.png (just trained)"

# These tests compile many programs that run only once.
test: .venv/installed
	XLA_FLAGS=--xla_backend_optimization_level=0 $(BIN)/python -m pytest --numprocesses=2 --dist=loadgroup -m "not slow"

test-slow: .venv/installed
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadgroup -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
