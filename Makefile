PROFILE ?= demo
# Any Python 3. Except in gpu-check, it only installs uv, which finds or downloads the version in .python-version.
PYTHON ?= python3
PIP_ZIPAPP_URL ?= https://bootstrap.pypa.io/pip/pip.pyz

UV := $(or $(shell command -v uv),build/uv/bin/uv)
REQUIRED_VERSION := $(shell cat .python-version)
VENV_VERSION := $(shell .venv/bin/python -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)
ACTIVATE = . .venv/bin/activate &&
PIPELINE = $(if $(filter demo,$(PROFILE)),dvc.yaml,profiles/$(PROFILE)/dvc.yaml)

ifdef EXPERIMENT
export PIXELSHOT_EXPERIMENTS = $(EXPERIMENT)
endif

.PHONY: install repro check test test-unit lint benchmark gpu-check

repro: $(PIPELINE) .venv/installed
	@$(ACTIVATE) python -c 'from pixelshot.pipeline.commands import init; init.ensure_git_repository()'
	$(ACTIVATE) dvc repro $(PIPELINE)

install: .venv/installed

# docs/results.md says how the tolerances were chosen.
check: tests/regression/expected/$(PROFILE).csv repro
	$(ACTIVATE) pixelshot compare $< reports/$(PROFILE)/results.csv

test: .venv/installed
	$(ACTIVATE) pytest --numprocesses=3 --dist=loadfile --no-loadscope-reorder

# Unit tests start no Ray, MLflow or DVC.
test-unit: .venv/installed
	$(ACTIVATE) pytest --numprocesses=2 tests/unit

# Benchmarks use one thread, like a trial. PEER may name a clone of pytorch-generative.
benchmark: .venv/installed
	$(ACTIVATE) for part in training inference commands sweeps scaling gpu_memory paper_cost; do \
		OMP_NUM_THREADS=1 python benchmarks/$$part.py || exit; done

# Runs from source with the interpreter PYTHON, so a GPU image needs no installation, Ray, MLflow or DVC.
gpu-check: export PYTHONPATH := $(CURDIR)/build/source$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu-check: build/source/pixelshot
	@$(PYTHON) -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch finds no CUDA GPU")'
	$(PYTHON) -m pytest --quiet tests/gpu
	for part in training inference; do OMP_NUM_THREADS=1 $(PYTHON) benchmarks/$$part.py || exit; done

lint: .venv/installed build/source/pixelshot
	$(ACTIVATE) ruff check . && ruff format --check .
	$(ACTIVATE) cd build/source && mypy --config-file ../../pyproject.toml -p pixelshot
	$(ACTIVATE) cd build/source && lint-imports --no-logo --no-cache ../../pyproject.toml

# Links with the installed layout, for tools that cannot follow setuptools' package-dir.
build/source/pixelshot:
	@mkdir -p $@ && ln -sf $(addprefix ../../../,__init__.py models pipeline) $@

ifneq ($(VENV_VERSION),$(REQUIRED_VERSION))
.PHONY: .venv/installed
CREATE_VENV = rm -rf .venv && "$(UV)" venv --quiet --no-project --python $(REQUIRED_VERSION) .venv
endif

# If Python may not cache bytecode, uv compiles it. Otherwise every process would recompile its imports.
.venv/installed: pyproject.toml constraints.txt | $(filter build/uv/bin/uv,$(UV))
	$(CREATE_VENV)
	"$(UV)" pip install --python .venv/bin/python --constraint constraints.txt --editable '.[dev]' \
		$(if $(PYTHONDONTWRITEBYTECODE),--compile-bytecode)
	touch $@

# Debian's Python may lack pip, so pip's zipapp is the last fallback. PYTHON is resolved outside the
# project, because a pyenv shim fails if the version in .python-version is not installed.
build/uv/bin/uv:
	@echo "Installing uv into build/uv" && rm -rf build/uv && mkdir -p build/uv
	@export PIP_ROOT_USER_ACTION=ignore && python="$$(cd / && $(PYTHON) -c 'import sys; print(sys.executable)')" && \
	if "$$python" -c 'import pip' 2>/dev/null; then "$$python" -m pip install --quiet --target build/uv uv; \
	elif "$$python" -m venv build/uv >/dev/null 2>&1; then build/uv/bin/python -m pip install --quiet uv; \
	else "$$python" -c 'from urllib.request import urlretrieve; urlretrieve("$(PIP_ZIPAPP_URL)", "build/pip.pyz")' && \
		"$$python" build/pip.pyz install --quiet --upgrade --target build/uv uv; fi

profiles/%/dvc.yaml:
	$(error There is no profile called $*; choose from demo $(notdir $(wildcard profiles/*)))
