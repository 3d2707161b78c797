# Each target sets up what it needs, in virtual environments inside the checkout.
PYTHON ?= python3
TORCH := 2.13.0
BIN := .venv/bin
PEER := .venv-torchvision/bin
CPU_SOURCES := setup.py $(wildcard csrc/cpu/*/*)
SOURCES := $(CPU_SOURCES) pyproject.toml $(shell find ops meta emulator csrc/npu -type f -not -name '*.pyc' -not -name '*.so')

.PHONY: demo test lint bench sanitize clean

demo: .venv/installed-demo
	$(BIN)/python examples/demo.py $(ARGS)

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# mypy does not follow setup.py's package_dir, so it reads a tree of links.
	@rm -rf build/typing && mkdir -p build/typing/ascend_ops
	@ln -s $(abspath $(wildcard ops/*) meta) build/typing/ascend_ops/
	@ln -s $(abspath emulator) build/typing/ascend_emulator
	MYPYPATH=build/typing $(BIN)/mypy -p ascend_ops -p ascend_emulator
