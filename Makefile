# `make help` lists the targets and their variables.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# As a module, it is this checkout's code even when the environment is shared with another.
ASRDATA := "$(BIN)/python" -m asrdata
RECIPES := librispeech an4 aishell folder

# Paths may hold spaces, quotes and dollar signs.
quote = '$(subst ','\'',$(1))'
option = $(if $(value $(2)),$(1) $(call quote,$(value $(2))))
out = $(call quote,$(or $(value OUT),data/$*))

.PHONY: help install install-peers demo test test-peers test-installation lint format \
	bench bench-scale

help:
	@echo "make install            create the environment (VENV=$(VENV)) and install asrdata"
	@echo "make demo               run everything on a small synthetic corpus (OUT=data/demo)"
	@echo "make prepare-<corpus>   write manifests and cuts to OUT=data/<corpus>, from CORPUS=<folder>"
	@echo "                        or else from a download (PARTS=a,b or all; MIRROR=<url>)"
	@echo "make report-<corpus>    padding and worst batches, and OUT/report.html"
	@echo "make stats-<corpus>     normalization statistics, in OUT/stats"
	@echo "                        <corpus> is one of: $(RECIPES). ARGS=... adds options."
	@echo "make test, make lint    the tests; ruff, mypy and import-linter"
	@echo "make format             fix what ruff can"
	@echo "make test-peers         the tests against DALI, NeMo (NEMO_PYTHON=<its python>) and Kaldi"
	@echo "                        (KALDI_BIN=<its programs' folder>)"
	@echo "make bench              the benchmarks, beside Lhotse and those peers"
	@echo "                        These two first install DALI and kaldi-native-io."
	@echo "make bench-scale        every command on 2.8 million rows, which takes hours"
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

demo: install
	@$(ASRDATA) demo $(call option,--output,OUT) $(ARGS)

test: install
	"$(BIN)/python" -m pytest -n auto --maxprocesses 4 --dist loadgroup -q $(ARGS)

# DALI's tests are not marked as a peer's: `make test` runs them too, wherever DALI is installed.
test-peers: install-peers
	"$(BIN)/python" -m pytest -m "" -k "peers or dali" -q tests/peers tests/frontend/test_parity.py \
		$(ARGS)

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

bench: install-peers
	"$(BIN)/python" -m benchmarks $(ARGS)
	"$(BIN)/python" -m benchmarks.quality

bench-scale: install
	"$(BIN)/python" -m benchmarks.scale $(ARGS)

$(RECIPES:%=prepare-%): prepare-%: install
	@$(ASRDATA) prepare $* $(call option,,CORPUS) --output $(out) $(call option,--parts,PARTS) \
		$(call option,--mirror,MIRROR) $(call option,--transcripts,TRANSCRIPTS) $(ARGS)

# The training parts that were prepared, or else whatever parts there are.
manifests = set -- $(out)/train*.json; test -e "$$1" || set -- $(out)/*.json; \
	test -e "$$1" || { echo "There is no manifest in "$(out)": run make prepare-$* first." >&2; exit 2; }

$(RECIPES:%=report-%): report-%: install
	@$(manifests); $(ASRDATA) report "$$@" --config recipes/$*/config.yaml \
		--output $(out)/report.html $(ARGS)

$(RECIPES:%=stats-%): stats-%: install
	@$(manifests); $(ASRDATA) stats "$$@" --config recipes/$*/config.yaml \
		--output $(out)/stats $(ARGS)
