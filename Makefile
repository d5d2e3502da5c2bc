PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint benchmark install redis

demo: install redis
	$(BIN)/apex train --env CartPole-v1 --target-return 475 --run-dir runs/demo
	$(BIN)/apex eval runs/demo

test: $(VENV)/.dev redis
	$(BIN)/pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

benchmark: $(VENV)/.benchmarks redis
	mkdir -p runs
	$(BIN)/python benchmarks/time_to_score.py runs/time_to_score.jsonl

install: $(VENV)/.core

redis:
	@command -v redis-server >/dev/null || command -v valkey-server >/dev/null \
		|| scripts/install-package redis-server redis

$(VENV)/.core: pyproject.toml constraints.txt
	@scripts/make-venv $(PYTHON) $(VENV)
	@echo "Installing packages into $(VENV). The first time takes a few minutes."
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev $(VENV)/.benchmarks: $(VENV)/.%: $(VENV)/.core
	$(INSTALL) --editable '.[$*]'
	@touch $@
