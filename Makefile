# make lab         set up whatever is missing, then open your copy of the course
# make setup       only set up; TARGET=cpu|cuda|cuda12 overrides what is detected (docs/setup.md)
# make test        lint, types, unit tests, the practice cluster and every lesson (WORKERS=0: one at a time)
# make test-quick  lint, types and the tests that start no server
# make test-full   everything, with the proofs that start vLLM yet again
# make test-gpu    only tests/gpu, on this machine's GPUs or else on its CPU
# make gpu-wheels  fetch what tests/gpu needs on a bare machine (GPU_PYTHON=3.12 GPU_ARCH=x86_64)
# make outputs     run the lessons and store their outputs in notebooks/ (LESSONS="03 04" for some)
# make bench       measure speed and memory, in over an hour on two cores (BENCH="batch" for one)
#                  BENCH=gpu records the lessons' GPU figures on this machine's GPU
# make site        build the reference site and the slides, in site/ (SITE=class.toml for a class's own)
# make pins        choose new versions for every package
#
# lab and setup install only what a class needs. The other targets add their own tools.

PYTHON ?= python3
COURSE ?= course
BENCH ?= plan batch batch_engines batch_labels batch_memory batch_server launch explain lessons
WORKERS ?= 2
BIN := .venv/bin
# Each worker takes whole files, in the order that tests/conftest.py gives them.
PYTEST := $(BIN)/pytest --numprocesses=$(WORKERS) --dist=loadfile --no-loadscope-reorder
SETUP := PYTHONPATH=helpers "$(PYTHON)" -m shardlab_setup
GPU_PYTHON ?= $(shell "$(PYTHON)" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
GPU_ARCH ?= $(shell uname -m)
GPU_WHEELS ?= .gpu-wheels
DOWNLOAD = "$(PYTHON)" -m pip download --quiet --only-binary=:all: --python-version=$(GPU_PYTHON) \
	$(foreach glibc,2014 _2_17 _2_24 _2_27 _2_28,--platform=manylinux$(glibc)_$(GPU_ARCH)) \
	--constraint=helpers/shardlab_setup/pins/cpu.txt
export TARGET VLLM_CPU COURSE
export HF_HUB_DISABLE_TELEMETRY := 1
# The tests start hundreds of Python processes, and each would compile the same modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: lab setup lint test test-quick test-full test-gpu gpu-wheels outputs site bench pins
.PHONY: python-version site-tools dev-tools test-tools
.NOTPARALLEL:

lab: setup
	@$(BIN)/shardlab lessons "$$COURSE"
	@PATH="$$PWD/$(BIN):$$PATH" $(BIN)/jupyter lab --config=helpers/shardlab_setup/jupyter_lab_config.json \
		--ServerApp.root_dir="$$COURSE" $(LAB_FLAGS)

python-version:
	@"$(PYTHON)" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14))' || { \
		echo "shardlab needs Python 3.11 to 3.14. Name one: make lab PYTHON=python3.12 (on a cluster, try: module avail python)"; \
		exit 2; }

setup: python-version
	@$(SETUP) install

site-tools: python-version
	@$(SETUP) install site

dev-tools: python-version
	@$(SETUP) install site dev

test-tools: dev-tools
	@$(SETUP) test-tools
	$(BIN)/shardlab fetch granite-3.1-1b-a400m-instruct distilbert/distilgpt2 HuggingFaceTB/SmolLM2-360M-Instruct

lint: dev-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/shellcheck .ci/run slurm/*.sbatch slurm/*.sh slurm/practice/*.sh slurm/practice/loopback/*.sh \
		slurm/parts/*.sh slurm/parts/outlines/*

test-quick: lint
	$(PYTEST) -m "not slow and not full"

test: lint test-tools
	$(PYTEST) -m "not full" --durations=20
	$(BIN)/pytest tests/gpu --quick

test-full: lint test-tools
	@$(SETUP) hub
	@$(SETUP) llm-compressor
	$(BIN)/shardlab fetch HuggingFaceTB/SmolLM3-3B sentence-transformers/all-MiniLM-L6-v2
	$(PYTEST) --durations=20
	$(BIN)/pytest tests/gpu

test-gpu: dev-tools
	$(BIN)/pytest tests/gpu

# Three folders, so that the two large ones can stay behind. transformers brings numpy.
gpu-wheels:
	rm -f "$(GPU_WHEELS)"/*/*.whl
	$(DOWNLOAD) --dest="$(GPU_WHEELS)/small" chardet filelock httpx ipython jinja2 openpyxl psutil pydantic
	$(DOWNLOAD) --dest="$(GPU_WHEELS)/bitsandbytes" --no-deps bitsandbytes
	$(DOWNLOAD) --dest="$(GPU_WHEELS)/plots" matplotlib
	$(DOWNLOAD) --dest="$(GPU_WHEELS)/plots" --no-deps ipywidgets comm
	rm "$(GPU_WHEELS)"/plots/numpy-*.whl
	@du -sh "$(GPU_WHEELS)"/*

outputs: dev-tools
	$(BIN)/python -m shardlab_dev.outputs $(LESSONS)

# Many clusters set a variable SITE, so only one from make's command line counts.
site: export CLASS_SITE = $(if $(filter command line,$(origin SITE)),$(value SITE))
site: site-tools
	$(BIN)/python -m shardlab_dev.site --site="$$CLASS_SITE"

bench: dev-tools
	for name in $(BENCH); do $(BIN)/python benchmarks/$$name.py || exit; done

pins:
	@$(SETUP) pins
