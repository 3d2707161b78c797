# Each target sets up what it needs, in virtual environments inside the checkout.
# pyenv builds Python without its optimizations, and it then takes a quarter longer. So the system's
# build of the same release serves, if it can make environments and extensions.
RELEASE := $(shell python3 -c 'import sys; print("python%d.%d" % sys.version_info[:2])')
PYTHON ?= $(or $(and $(wildcard /usr/lib/$(RELEASE)/ensurepip), \
	$(wildcard /usr/include/$(RELEASE)/Python.h),$(wildcard /usr/bin/$(RELEASE))),python3)
TORCH := 2.13.0
TRITON_ASCEND := 3.6.0.post4
CPU_INDEX ?= https://download.pytorch.org/whl/cpu
OLDEST_TORCH := 2.10.0
# torchvision's own kernels need PyPI's CUDA build of torch, so they live in a second environment.
TORCHVISION := torch==2.14.1 torchvision==0.29.1
CALLS ?= 100000

BIN := .venv/bin
PEER := .venv-torchvision/bin
KERNEL_SOURCES := setup.py $(wildcard csrc/cpu/*/*)
SOURCES := pyproject.toml $(KERNEL_SOURCES) \
	$(shell find ops meta emulator csrc/npu csrc/builder -type f ! -name '*.pyc' ! -name '*.so')

.PHONY: demo demo-npu test test-slow test-op lint test-cpu test-torchair test-torchvision-export \
	test-openmmlab test-mmdet3d test-torchvision test-oldest test-versions sanitize bench arm-tools clean

WITH_TORCH_NPU := PYTHONPATH=.venv/torch-npu$${PYTHONPATH:+:$$PYTHONPATH}
EMULATE := PYTHONPATH=.venv/torch-npu:.venv/triton-ascend $(BIN)/ascend-emulate
# A card or the emulator, and CANN's set_env.sh sourced.
NPU := $(and $(ASCEND_HOME_PATH),$(wildcard /dev/davinci[0-9]*)$(ASCEND_EMULATOR_SOC))

demo: .venv/has-demo $(if $(NPU),.venv/has-torch-npu)
	$(if $(NPU),$(WITH_TORCH_NPU) )$(BIN)/python examples/demo.py $(ARGS)

demo-npu: .venv/has-demo .venv/has-torch-npu .venv/has-triton-ascend .venv/has-llvmlite
	$(EMULATE) --races $(BIN)/python examples/demo.py --route fused $(ARGS)

# Most parts, and most of their set-up, keep one core busy each. They start hundreds of compilers and
# interpreters, which huge pages and cached bytecode make a tenth faster. pip would also compile the
# many modules that nothing imports. A test's threads must sleep when idle, or they spin against the
# other part's. A part that fails does not stop the others.
PARTS := GLIBC_TUNABLES=$${GLIBC_TUNABLES:-glibc.malloc.hugetlb=1} PYTHONDONTWRITEBYTECODE= \
	PIP_COMPILE=0 OMP_WAIT_POLICY=passive $(MAKE) -j2 --keep-going --output-sync --no-print-directory
LIST_MACHINES := PYTHONPATH=tests $(PYTHON) -m support.machines
MACHINES := $(addprefix test-on-,$(shell $(LIST_MACHINES)))
QUICK_MACHINES := $(addprefix test-on-,$(shell $(LIST_MACHINES) --quick))
# test-cpu comes last, since it alone can keep both cores busy to the end.
SUITES := test-openmmlab test-torchair test-torchvision-export test-cpu

test:
	+$(PARTS) lint $(QUICK_MACHINES) $(SUITES) SELECT='-m "not slow"'

# make starts all that is ready before it returns to a part that had to wait. Without the first step,
# the longest parts would come last and leave a core idle.
test-slow:
	-+$(PARTS) build/wheel/built build/sanitize/built $(PEER_ENVIRONMENT) $(INSTALLED) \
		.venv/has-ultralytics .venv/has-openmmlab .venv/has-mmdet3d .venv/has-spconv
	+$(PARTS) test-on-950 test-oldest test-torchvision sanitize $(filter-out test-on-950,$(MACHINES)) \
		test-mmdet3d $(SUITES) SELECT='-m slow' CALLS=4000

test-op:
	$(if $(OP),,$(error Name an operator, as in: make test-op OP=roi_pool))
	+$(PARTS) test-on-a2 test-cpu test-on-950 test-torchair test-torchvision-export \
		SELECT='-m "not slow" --operator $(OP)' WORKERS=0 ARM_TOOLS=

CXX_FILES = $(shell find csrc emulator tests -name '*.cpp' -o -name '*.h')
lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	@# mypy does not follow setup.py's package_dir, so it reads a tree of links.
	@rm -rf build/typing && mkdir -p build/typing/ascend_ops
	@ln -s $(abspath $(wildcard ops/*) meta) build/typing/ascend_ops/
	@ln -s $(abspath emulator) build/typing/ascend_emulator
	@ln -s $(abspath csrc/builder) build/typing/ascend_builder
	MYPYPATH=build/typing $(BIN)/mypy -p ascend_ops -p ascend_emulator -p ascend_builder

# Each part can run alone, as in `make test-on-950 ARGS="-x -k nms"`.
REPORT := -q --tb=short --durations=15
OPTIONS = $(REPORT) $(SELECT) $(ARGS)
INSTALLED := .venv/has-kernels .venv/has-torch-npu .venv/has-triton-ascend .venv/has-torchvision
WORKERS ?= 2
ARM_TOOLS ?= arm-tools

# It yields to the part beside it, which has only one process to finish with.
test-cpu: $(INSTALLED) .venv/has-ultralytics .venv/has-spconv $(ARM_TOOLS)
	nice $(BIN)/pytest -n $(WORKERS) --dist loadgroup --no-loadscope-reorder $(OPTIONS)

# After a failure in torch_npu's task queue every later test fails too, so the first is the one to read.
$(MACHINES): test-on-%: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python -m support.machines $* --maxfail=20 $(OPTIONS)

test-torchair: $(INSTALLED)
	$(BIN)/pytest tests/graphs/ge $(OPTIONS)

test-openmmlab: $(INSTALLED) .venv/has-openmmlab
	PYTHONPATH=tests $(BIN)/python -m support.machines a2 tests/openmmlab/emulated --maxfail=20 $(OPTIONS)

# All its tests are slow.
test-mmdet3d: $(INSTALLED) .venv/has-openmmlab .venv/has-mmdet3d
	PYTHONPATH=tests $(BIN)/python -m support.machines a2 tests/openmmlab/detection3d $(OPTIONS)

test-torchvision-export: $(INSTALLED)
	PYTHONPATH=.venv/torchvision $(BIN)/pytest tests/graphs/with_torchvision $(OPTIONS)

ifeq ($(shell uname -m),x86_64)
PEER_ENVIRONMENT := .venv-torchvision/has-wheel
test-torchvision: $(PEER_ENVIRONMENT)
	$(PEER)/pytest tests/torchvision_env $(REPORT) $(ARGS)
else
test-torchvision:
	@echo "SKIPPED test-torchvision: its environment is only known to install on x86_64"
endif

VERSIONS := $(BIN)/python tests/support/versions.py --wheel build/wheel/*.whl --index $(CPU_INDEX)
test-oldest: build/wheel/built
	$(VERSIONS) --must-run $(OLDEST_TORCH)

test-versions: build/wheel/built
	$(VERSIONS) $(ARGS)

sanitize: build/sanitize/built
	@# libstdc++ is preloaded too, so that the sanitizer can intercept C++ exceptions.
	PYTHONPATH=build/sanitize/lib:tests ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 \
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	$(BIN)/python -m fuzzing --calls $(CALLS) $(ARGS)

bench: .venv-torchvision/has-openvino .venv/has-spconv $(INSTALLED)
	PYTHONPATH=.venv/spconv $(PEER)/python benchmarks/run.py $(ARGS)
	$(EMULATE) --chip a2 $(BIN)/python benchmarks/npu_estimates.py
	$(EMULATE) --chip a2 $(BIN)/python benchmarks/published/compare.py
	$(EMULATE) --chip a2 $(BIN)/python benchmarks/npu_launches.py
	$(EMULATE) --chip 950 $(BIN)/python benchmarks/npu_launches.py
	$(EMULATE) --chip a2 $(BIN)/python benchmarks/npu_detectors.py
	$(WITH_TORCH_NPU) $(BIN)/python benchmarks/startup.py

clean:
	rm -rf .venv .venv-torchvision .venv-versions build ops/*.so

# Environments

# The CPU build spares gigabytes of CUDA, and torch_npu needs it. PyPI does not carry it for x86.
# The demo alone can do with any build, should that index be out of reach.
demo: OR_ANY_BUILD = || $(BIN)/pip install -q torch==$(TORCH)
.venv/has-torch:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q torch==$(TORCH)+cpu 2>/dev/null || \
	$(BIN)/pip install -q --extra-index-url $(CPU_INDEX) torch==$(TORCH)+cpu $(OR_ANY_BUILD)
	touch $@

.venv/has-demo: $(KERNEL_SOURCES)
.venv/has-demo .venv/has-test: .venv/has-%: .venv/has-torch pyproject.toml
	$(BIN)/pip install -q -e '.[$*]'
	touch $@

# Compiles only what has changed, and spares pip's work.
.venv/has-kernels: .venv/has-test $(KERNEL_SOURCES)
	$(BIN)/python setup.py -q build_ext --inplace
	touch $@

# Kept off the import path: without an Ascend runtime, torch_npu breaks `import torch`.
.venv/has-torch-npu: .venv/has-torch
	test -d .venv/torch-npu/torch_npu-$(TORCH).dist-info || \
	$(BIN)/pip install -q --no-deps --upgrade --target .venv/torch-npu torch-npu==$(TORCH)
	touch $@

# So is Triton-Ascend. Its wheel is whole without the stock Triton that it asks for.
.venv/has-triton-ascend: .venv/has-torch
	test -d .venv/triton-ascend/triton_ascend-$(TRITON_ASCEND).dist-info || \
	$(BIN)/pip install -q --no-deps --upgrade --target .venv/triton-ascend \
		triton-ascend==$(TRITON_ASCEND) attrs decorator psutil pybind11 pyelftools
	touch $@

# For estimates. The emulate extra has it too, but would put torch_npu on the import path.
.venv/has-llvmlite: .venv/has-torch
	$(BIN)/pip install -q 'llvmlite>=0.50'
	touch $@

# So is the torchvision for this torch: until it is patched, it breaks transformers' imports.
# DETR needs timm, which imports torchvision.
.venv/has-torchvision: .venv/has-torch
	$(BIN)/pip install -q --no-deps --upgrade --target .venv/torchvision torchvision==0.28.0 timm
	touch $@

# Only one test's own process sees Ultralytics, whose licence is the AGPL.
.venv/has-ultralytics: .venv/has-torch
	$(BIN)/pip install -q --no-deps --upgrade --target .venv/ultralytics \
		ultralytics==8.4.190 opencv-python-headless
	touch $@

# So is OpenMMLab, with what it imports besides the test extra.
OPENMMLAB := mmcv-lite==2.2.0 onedl-mmengine==0.10.12 onedl-mmdetection==3.5.1 onedl-mmrotate==1.2.1
.venv/has-openmmlab: .venv/has-torch
	$(BIN)/pip install -q --no-deps --upgrade --target .venv/openmmlab $(OPENMMLAB) \
		addict==2.4.0 faster-coco-eval==1.8.1 imaug==0.4.3 opencv-python-headless==5.1.0.95 \
		platformdirs pycocotools==2.0.11 six termcolor terminaltables==3.1.10 yapf==0.43.0 \
		matplotlib==3.11.2 contourpy cycler fonttools kiwisolver pyparsing python-dateutil
	touch $@

# MMDetection3D refuses those releases of MMCV and MMDetection, so these come first on its path.
.venv/has-mmdet3d: .venv/has-torch
	$(BIN)/pip install -q --no-deps --upgrade --target .venv/mmdet3d \
		mmdet3d==1.4.0 mmdet==3.3.0 mmcv-lite==2.1.0 numba==0.68.1
	touch $@

# So is spconv's CPU build, a peer and an oracle for the point operators. It has only x86 wheels.
.venv/has-spconv: .venv/has-torch
	test "$$(uname -m)" != x86_64 || \
	$(BIN)/pip install -q --no-deps --upgrade --target .venv/spconv spconv==2.3.8 cumm==0.7.11 \
		ccimport pccm fire lark ninja portalocker pybind11 termcolor \
		requests certifi charset-normalizer idna urllib3
	touch $@

# One wheel, built against one torch, serves the other environments. It takes the kernels that are
# already compiled. Builds of the package share files, so they wait for each other.
build/wheel/built: .venv/has-torch $(SOURCES) | .venv/has-kernels
	rm -rf build/wheel build/lib.*
	$(BIN)/pip wheel -q --no-deps --wheel-dir build/wheel .
	touch $@

.venv-torchvision/has-wheel: build/wheel/built
	$(BIN)/python -m venv $(@D)
	$(PEER)/pip install -q $(TORCHVISION) onnx onnxruntime matplotlib numpy pytest hypothesis
	$(PEER)/pip install -q --no-deps --force-reinstall build/wheel/*.whl
	touch $@

# OpenVINO needs only NumPy. Its other dependency is telemetry.
.venv-torchvision/has-openvino: .venv-torchvision/has-wheel
	$(PEER)/pip install -q --no-deps openvino==2026.5.1
	$(PEER)/pip install -q transformers onnxscript
	touch $@

SANITIZERS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
build/sanitize/built: .venv/has-test $(SOURCES) | build/wheel/built
	rm -rf build/sanitize
	ASCEND_OPS_CXXFLAGS="-O1 -g1 -fno-wrapv -U_FORTIFY_SOURCE $(SANITIZERS)" LDFLAGS="$(SANITIZERS)" \
	ASCEND_OPS_CXXFLAGS_UP_TO=$$(grep -qw avx512f /proc/cpuinfo && echo 64 || echo 32) \
	$(BIN)/python setup.py -q build --build-base build/sanitize --build-lib build/sanitize/lib
	touch $@

# Only root can install these. Without them the aarch64 tests are skipped, or in CI fail.
arm-tools:
	@if [ "$$(uname -m) $$(id -u)" = "x86_64 0" ] && command -v apt-get >/dev/null && \
	    ! { command -v aarch64-linux-gnu-g++ && command -v qemu-aarch64; } >/dev/null; then \
		apt-get update -qq && apt-get install -y -qq g++-aarch64-linux-gnu qemu-user; \
	fi
