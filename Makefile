# `make help` lists the targets and their variables.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# As a module, it is this checkout's code even when the environment is shared with another.
ASRDATA := "$(BIN)/python" -m asrdata
PARALLEL := -n auto --maxprocesses 4 --dist loadgroup
RECIPES := $(notdir $(wildcard recipes/*))

# What `make test-peers` and `make test-lower-bounds` install goes in here.
TEST_ENVS ?= $(VENV)/test-envs
OLDEST_PYTHON ?= python3.10
OLDEST_VENV := $(TEST_ENVS)/lower-bounds-venv
NEMO_VENV := $(TEST_ENVS)/nemo-venv
NEMO_PYTHON ?= $(NEMO_VENV)/bin/python
NEMO_REQUIREMENTS := torch==2.13.0 nemo-toolkit[asr]==3.0.0
# These peers get a folder each, and take their dependencies from the main environment.
PEER_RELEASES := lhotse-2.0.0a7 speechbrain-1.0.2 speechbrain-1.1.2

# Paths may hold spaces, quotes and dollar signs.
quote = '$(subst ','\'',$(1))'
option = $(if $(value $(2)),$(1) $(call quote,$(value $(2))))
out = $(call quote,$(or $(value OUT),data/$*))

.PHONY: help install install-peers install-nemo demo test test-gpu test-peers test-installation \
	test-lower-bounds lint format notebooks bench bench-scale icefall-librispeech $(PEER_RELEASES:%=install-%)

help:
	@echo "make install            create the environment (VENV=$(VENV)) and install asrdata"
	@echo "make demo               run everything on a small synthetic corpus (OUT=data/demo)"
	@echo "make prepare-<corpus>   write manifests and cuts to OUT=data/<corpus>, from CORPUS=<folder>"
	@echo "                        or else from a download (PARTS=a,b or all; MIRROR=<url>)"
	@echo "make report-<corpus>    the verdict, and OUT/report.html with padding and worst batches"
	@echo "make stats-<corpus>     normalization statistics, in OUT/stats"
	@echo "                        <corpus> is one of: $(RECIPES). ARGS=... adds options."
	@echo "make icefall-librispeech CORPUS=<folder> MUSAN=<folder>"
	@echo "                        write what icefall's recipe reads to OUT=data/icefall (PARTS=a,b)"
	@echo "make test, make lint    the tests; ruff, mypy and import-linter"
	@echo "make format             fix what ruff can"
	@echo "make notebooks          run the notebooks, and store them with their outputs"
	@echo "make test-gpu           every test that needs CUDA, and estimated beside measured peaks"
	@echo "make test-peers         install NeMo, DALI, SpeechBrain and Lhotse 2, and test against them"
	@echo "                        (NEMO_PYTHON=<a python with NeMo> installs asrdata there instead;"
	@echo "                        KALDI_BIN=<its programs' folder> adds Kaldi)"
	@echo "make test-lower-bounds  the tests on the oldest allowed releases (OLDEST_PYTHON=$(OLDEST_PYTHON))"
	@echo "make bench              the benchmarks, beside Lhotse and those peers"
	@echo "make bench-scale        every command on 2.8 million rows; ARGS=--quick samples the slow ones"
	@echo "make test-installation  install into new environments, and run the demo in each"
	@echo "                        (CPU_TORCH=<pip's arguments for a CPU-only torch> adds one)"

# Installs an extra unless it is there. By content and not by date, so that a fresh clone can reuse
# an environment.
install_extra = cat setup.cfg pyproject.toml | cmp -s - "$(VENV)/.installed-$(1)" || { \
	"$(BIN)/python" -m pip install --editable ".[$(1)]" && \
	cat setup.cfg pyproject.toml > "$(VENV)/.installed-$(1)"; }

install:
	@test -x "$(BIN)/python" || $(PYTHON) -m venv "$(VENV)"
	@$(call install_extra,dev)

install-peers: install
	@$(call install_extra,peers)

# Builds environment $(1) with Python $(2) and pip's arguments $(3), and lists its packages. It
# starts from nothing whenever those or our requirements change, so that nothing older lingers.
describe_environment = { $(2) --version && echo $(call quote,$(3)) && cat setup.cfg; }
build_environment = $(describe_environment) | cmp -s - "$(1)/.built" || { \
	$(2) -m venv --clear "$(1)" && \
	"$(1)/bin/python" -m pip install $(foreach argument,$(3),$(call quote,$(argument))) && \
	"$(1)/bin/python" -m pip freeze --all > "$(1)/packages-as-built.txt" && \
	$(describe_environment) > "$(1)/.built"; }

# Without asrdata: the tests install it, and see what that changes.
install-nemo:
ifeq ($(origin NEMO_PYTHON),file)
	@$(call build_environment,$(NEMO_VENV),$(PYTHON),$(NEMO_REQUIREMENTS))
endif

$(PEER_RELEASES:%=install-%): install-%: install
	@test -e "$(TEST_ENVS)/$*/.installed" || { \
		"$(BIN)/python" -m pip install --no-deps --upgrade --target "$(TEST_ENVS)/$*" $(subst -,==,$*) && \
		touch "$(TEST_ENVS)/$*/.installed"; }

demo: install
	@$(ASRDATA) demo $(call option,--output,OUT) $(ARGS)

# The tests start many processes. Under PYTHONDONTWRITEBYTECODE each would compile asrdata anew.
test: install
	-@"$(BIN)/python" -m compileall -q asrdata
	"$(BIN)/python" -m pytest $(PARALLEL) -q $(ARGS)

# It installs nothing, so that it needs no network. Without our environment it uses PYTHON's.
GPU_PYTHON = $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
test-gpu:
	@"$(GPU_PYTHON)" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("Torch finds no GPU.")'
	HF_HUB_OFFLINE=1 "$(GPU_PYTHON)" -m pytest -m gpu -q --durations=5 $(ARGS)

# DALI's tests are not marked as a peer's: `make test` runs them too, wherever DALI is installed.
test-peers: install-peers install-nemo $(PEER_RELEASES:%=install-%)
	NEMO_PYTHON="$(NEMO_PYTHON)" TEST_ENVS="$(TEST_ENVS)" "$(BIN)/python" -m pytest \
		$(PARALLEL) -m "" -k "peers or dali" -q tests/peers tests/frontend/test_parity.py $(ARGS)

# Every `name>=version` of setup.cfg as `name==version`, except in the peers' extras.
lower_bounds = $(shell sed -nE -e '/^(dali|peers) =/,/^[^ ]/d' \
	-e 's/^ +([A-Za-z0-9_.-]+)>=/\1==/p' setup.cfg)

test-lower-bounds:
	@$(call build_environment,$(OLDEST_VENV),$(OLDEST_PYTHON),--editable .[dev] $(lower_bounds))
	"$(OLDEST_VENV)/bin/python" -m pytest $(PARALLEL) -q $(ARGS)

test-installation: install
	"$(BIN)/python" -m pytest -m installation -q --durations=0 tests/test_installation.py $(ARGS)

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	PYTHONPATH=. "$(BIN)/lint-imports"

format: install
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .

notebooks: install
	"$(BIN)/python" -m notebooks.refresh

bench: install-peers
	"$(BIN)/python" -m benchmarks $(ARGS)
	for suite in quality converting checking featurizing loading remote; do \
		"$(BIN)/python" -m benchmarks.$$suite || exit; done

bench-scale: install
	"$(BIN)/python" -m benchmarks.scale $(ARGS)

$(RECIPES:%=prepare-%): prepare-%: install
	@$(ASRDATA) prepare $* $(call option,,CORPUS) --output $(out) $(call option,--parts,PARTS) \
		$(call option,--mirror,MIRROR) $(call option,--transcripts,TRANSCRIPTS) $(ARGS)

icefall-librispeech: install
	@test -n $(call quote,$(value CORPUS)) || { echo "Name LibriSpeech's folder: CORPUS=..." >&2; exit 2; }
	@$(ASRDATA) icefall-librispeech $(call option,,CORPUS) $(call option,--musan,MUSAN) \
		--output $(call quote,$(or $(value OUT),data/icefall)) $(call option,--parts,PARTS) $(ARGS)

# The training parts that were prepared, or else whatever parts there are.
manifests = set -- $(out)/train*.json; test -e "$$1" || set -- $(out)/*.json; \
	test -e "$$1" || { echo "There is no manifest in "$(out)": run make prepare-$* first." >&2; exit 2; }

$(RECIPES:%=report-%): report-%: install
	@$(manifests); $(ASRDATA) report "$$@" --config recipes/$*/config.yaml \
		--output $(out)/report.html $(ARGS)

$(RECIPES:%=stats-%): stats-%: install
	@$(manifests); $(ASRDATA) stats "$$@" --config recipes/$*/config.yaml \
		--output $(out)/stats $(ARGS)
