# Every target but docs and gpu-check sets up .venv first. Pass notebook parameters as: make run ARGS="-p M 5"
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# One thread each, and glibc keeps freed memory: the tests start many short processes
TESTING := OMP_NUM_THREADS=1 MALLOC_TRIM_THRESHOLD_=1000000000 MALLOC_TOP_PAD_=100000000

# Another build of PyTorch, for a new .venv. Either arguments for pip, or the one that PYTHON has:
#   make setup TORCH="--index-url URL"      make setup TORCH=installed
TORCH :=
# An older version must stop the setup, or pip would replace it with the default build
LEAST = $(shell sed -En 's/^requirements.* torch>=([0-9.]+).*/\1/p' settings.ini)

.PHONY: run setup test test-cluster test-kills gpu-check export lab bench figures docs

run: $(READY)
	$(BIN)/papermill nbs/05_search.ipynb out.ipynb $(ARGS)

ifneq ($(and $(TORCH),$(wildcard $(READY))),)
$(error .venv has a build of PyTorch already. Remove .venv to change it, or leave TORCH out)
endif

setup: $(READY)
$(READY): settings.ini setup.py
	$(PYTHON) -m venv .venv
ifeq ($(TORCH),installed)
	$(PYTHON) -c "import torchvision; from torch import __version__ as v; assert v >= '$(LEAST)', f'torch is {v}, and must be $(LEAST) or later'"
	@# The tools go first: pip would put no command in .venv for one that PYTHON has too
	$(BIN)/python -m pip install jupyterlab papermill nbdev pytest ruff mypy
	$(PYTHON) -c "import os, torch; print(os.path.dirname(torch.__path__[0]))" \
		> "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/torch.pth"
else ifneq ($(TORCH),)
	$(BIN)/python -m pip install 'torch>=$(LEAST)' torchvision $(TORCH)
endif
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@

export: $(READY)
	$(BIN)/ruff format nbs scripts tests setup.py
	$(BIN)/nbdev-clean
	$(BIN)/python scripts/export.py

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python scripts/export.py --check
	$(BIN)/mypy
	$(TESTING) $(BIN)/nbdev-test nbs/api --n-workers 2
	$(TESTING) $(BIN)/pytest -n 2 --dist worksteal

test-cluster: $(READY)
	OMP_NUM_THREADS=1 NES_TEST_EXECUTOR=slurm scripts/with_slurm.sh $(BIN)/pytest tests/test_cluster.py $(ARGS)

test-kills: $(READY)
	OMP_NUM_THREADS=1 NES_TEST_KILLS=50 $(BIN)/pytest -s tests/test_resume.py -k random_kills

gpu-check:
	PYTHONPATH=$(CURDIR):$$PYTHONPATH $(or $(wildcard $(BIN)/python),$(PYTHON)) scripts/gpu_check.py $(ARGS)

lab: $(READY)
	$(BIN)/jupyter lab nbs/05_search.ipynb $(ARGS)

.venv/.bench: $(READY)
	$(BIN)/python -m pip install -e ".[bench]"
	touch $@

bench: .venv/.bench
	$(BIN)/papermill --cwd nbs nbs/14_speed.ipynb out.ipynb $(ARGS)
	$(BIN)/jupyter nbconvert out.ipynb --to notebook --output-dir nbs --output 14_speed \
		--TagRemovePreprocessor.enabled=True --TagRemovePreprocessor.remove_cell_tags injected-parameters
	$(BIN)/nbdev-clean --fname nbs/14_speed.ipynb
	@cat nbs/results/speed.json

figures: $(READY)
	$(BIN)/python scripts/figures.py $(ARGS)

docs:
	@command -v quarto >/dev/null || { \
		echo "make docs needs Quarto: https://quarto.org/docs/get-started/ or conda-forge's quarto."; \
		exit 1; }
	QUARTO_PYTHON=$$(command -v $(PYTHON)) quarto render
