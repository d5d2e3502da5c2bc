PYTHON ?= python3
VENV ?= .venv
LOWEST ?= $(VENV)/lowest
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-long test-lowest test-compose test-cluster test-trackers lint benchmark field install install-visdom redis browser

demo: install redis
	$(BIN)/apex train --env CartPole-v1 --target-return 475 --run-dir runs/demo
	$(BIN)/apex eval runs/demo

test: $(VENV)/.dev $(VENV)/visdom-assets redis browser
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-long: $(VENV)/.dev redis
	@command -v clang >/dev/null || { scripts/install-package clang clang \
		&& scripts/install-package libclang-rt-dev compiler-rt; }
	@command -v arm-none-eabi-gcc >/dev/null || { scripts/install-package gcc-arm-none-eabi arm-none-eabi-gcc \
		&& scripts/install-package libnewlib-arm-none-eabi arm-none-eabi-newlib; }
	$(BIN)/pytest --numprocesses 2 -m long

# The core's tests, with the lowest versions that pyproject.toml allows.
LOWEST_EXTRAS := box2d casadi fmpy pythonfmu pythonfmu3 imageio-ffmpeg matplotlib 'minari[hdf5]' pettingzoo pygame-ce pytest-timeout pytest-xdist tensorboard
# These need a newer Gymnasium, or ONNX.
NOT_LOWEST := Taxi or NarrowScalars or every_vector_is_an or a_mask_allows_the or it_exports_with
test-lowest: redis
	@scripts/make-venv $(PYTHON) $(LOWEST)
	$(PYTHON) scripts/requirements.py pyproject.toml atari | sed 's/>=/==/' > $(LOWEST)/lowest.txt
	$(LOWEST)/bin/pip install --quiet --requirement $(LOWEST)/lowest.txt $(LOWEST_EXTRAS)
	$(LOWEST)/bin/pip install --quiet --no-deps --editable .
	$(LOWEST)/bin/pytest --numprocesses 2 -k 'not ($(NOT_LOWEST))' tests/actor tests/common \
		tests/learner tests/replay tests/cli/test_train.py tests/test_network_faults.py tests/test_released.py

test-compose: $(VENV)/.dev $(VENV)/visdom-assets
	$(BIN)/pytest -m compose

# As root, since it starts Slurm's daemons and makes a network namespace.
test-cluster: $(VENV)/.dev $(VENV)/visdom-assets $(VENV)/kubernetes redis
	@command -v sbatch >/dev/null || scripts/install-package slurm-wlm slurm
	@command -v ip >/dev/null || scripts/install-package iproute2 iproute2
	PATH="$(abspath $(VENV))/kubernetes/bin:$$PATH" $(BIN)/pytest -m cluster

test-trackers: $(VENV)/.dev $(VENV)/.mlflow $(VENV)/.wandb redis
	$(BIN)/pytest -m trackers

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

benchmark: $(VENV)/.benchmarks redis
	mkdir -p runs
	$(BIN)/python benchmarks/time_to_score.py runs/time_to_score.jsonl

field: $(VENV)/field/.installed redis
	$(VENV)/field/bin/python benchmarks/field.py

install: $(VENV)/.core

install-visdom: $(VENV)/.visdom

redis:
	@command -v redis-server >/dev/null || command -v valkey-server >/dev/null \
		|| scripts/install-package redis-server redis

browser:
	@command -v chromium >/dev/null || command -v google-chrome >/dev/null \
		|| scripts/install-package chromium chromium

$(VENV)/visdom-assets: scripts/visdom-assets
	@command -v npm >/dev/null || scripts/install-package npm npm
	scripts/visdom-assets $@.part
	@rm -rf $@ && mv $@.part $@

$(VENV)/kubernetes: | $(VENV)/.core
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge \
		etcd kubernetes-client kubernetes-helm kubernetes-server

# These simulators pin old packages, so they get an environment of their own.
$(VENV)/field/.installed: pyproject.toml constraints.txt $(wildcard benchmarks/field-*.txt)
	@scripts/make-venv $(PYTHON) $(@D)
	$(@D)/bin/pip install --quiet --constraint constraints.txt --editable . --requirement benchmarks/field-packages.txt
	$(@D)/bin/pip install --quiet --no-deps --requirement benchmarks/field-simulators.txt
	@touch $@

$(VENV)/.core: pyproject.toml constraints.txt
	@scripts/make-venv $(PYTHON) $(VENV)
	@echo "Installing packages into $(VENV). The first time takes a few minutes."
	$(INSTALL) setuptools --editable .
	@$(BIN)/python -m compileall -q actor api cli common learner replay
	@touch $@

# Without isolation, visdom builds with the setuptools in constraints.txt, and box2d-py finds swig.
$(addprefix $(VENV)/.,dev benchmarks visdom mlflow wandb): $(VENV)/.%: $(VENV)/.core
	$(INSTALL) "swig>=4,<5; platform_machine == 'aarch64' or python_version >= '3.14'"
	PATH="$(abspath $(BIN)):$$PATH" $(INSTALL) --no-build-isolation --editable '.[$*]'
	@touch $@
