PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test lint check-keras check-onnx check-paddle onnx-cases classic-ml-cases paddle-cases stablehlo-cases docs clean

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/python -m pytest -q -n auto

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-keras: $(READY)
	$(BIN)/python -m pip install --quiet tensorflow-cpu ai-edge-litert
	$(BIN)/python -m tests.frameworks.keras_applications

check-onnx: $(READY)
	ONNX_TESTS_EVERY=1 $(BIN)/python -m pytest -q -n auto tests/frontends/test_onnx_conformance.py

.PHONY: check-applications check-oldest

check-applications:
	$(PYTHON) -m venv .venv-applications
	.venv-applications/bin/python -m pip install --quiet --editable . \
		fastembed hypothesis magika onnxruntime pytest rapidocr-onnxruntime
	SESSIONS_OF=onnxruntime .venv-applications/bin/python -m pytest -q tests/onnxruntime
	.venv-applications/bin/python -m tests.frameworks.applications

check-oldest:
	$(PYTHON) -m venv .venv-oldest
	$(PYTHON) -m tools.oldest > .venv-oldest/constraints.txt
	.venv-oldest/bin/python -m pip install --quiet --constraint .venv-oldest/constraints.txt \
		--editable ".[all]" distributed hypothesis jax pytest pytest-xdist selenium
	.venv-oldest/bin/python -m pytest -q $(or $(TESTS),-n auto)

.PHONY: torch check-torch torch-cases

# Until this has been made, the tests that need PyTorch are skipped.
torch: $(READY)
	$(BIN)/python -m pip install --quiet --no-compile torch==2.13.0

check-torch:
	$(PYTHON) -m venv .venv-torch
	.venv-torch/bin/python -m pip install --quiet --editable . torch==2.13.0 transformers==5.27.1 timm
	.venv-torch/bin/python -m tests.frameworks.torch_models $(MODELS)

torch-cases: torch
	$(BIN)/python -m tests.generators.torch $(CASES)

onnx-cases: $(READY)
	$(BIN)/python -m pip install --quiet onnxruntime
	$(BIN)/python -m tests.generators.onnx

classic-ml-cases: $(READY)
	$(BIN)/python -m pip install --quiet onnxruntime scikit-learn skl2onnx onnxmltools xgboost-cpu lightgbm
	$(BIN)/python -m tests.generators.classic_ml

stablehlo-cases: $(READY)
	$(BIN)/python -m pip install --quiet flax tensorflow-cpu
	$(BIN)/python -m tests.generators.stablehlo $(CASES)

# Paddle 2.6 and 3 write different formats, so each has an environment of its own.
PADDLE_VERSIONS := 2.6.2 3.3.1
PADDLES := $(PADDLE_VERSIONS:%=.venv-paddle-%/.ready)

$(PADDLES): .venv-paddle-%/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet paddlepaddle==$* setuptools
	touch $@

check-paddle: $(READY) $(PADDLES)
	for version in $(PADDLE_VERSIONS); do \
		.venv-paddle-$$version/bin/python -m tests.frameworks.paddle_models export build/paddle-$$version $(MODELS) && \
		$(BIN)/python -m tests.frameworks.paddle_models check build/paddle-$$version $(MODELS) || exit; \
	done

paddle-cases: $(PADDLES)
	for version in $(PADDLE_VERSIONS); do \
		.venv-paddle-$$version/bin/python -m tests.generators.paddle $(CASES) || exit; \
	done

docs: $(READY)
	$(BIN)/python -m tools.ops_page
	$(BIN)/python -m tools.dialects_page
	$(BIN)/python -m tools.tour_page

clean:
	rm -rf .venv* build dist .hypothesis .*_cache

.PHONY: bench-ops

bench-ops: $(READY)
	$(BIN)/python -m pip install --quiet onnxruntime
	$(BIN)/python benchmarks/ops.py $(OPS)

.PHONY: fuzz check-ulps

fuzz: $(READY)
	$(BIN)/python -m tests.fuzz graphs --count 5000
	$(BIN)/python -m tests.fuzz states files inputs --count 2000

check-ulps: $(READY)
	$(BIN)/python -m tests.fuzz.ulps
