PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
NATIVE := $(shell find native bindings tests/native -name '*.cpp' -o -name '*.h' -o -name '*.c')
MODULE := $(shell find native bindings/python -type f) CMakeLists.txt cmake/compiler.cmake
TOOLS := build/tools
export PATH := $(CURDIR)/$(TOOLS)/go/bin:$(PATH):$(CURDIR)/$(BIN):$(CURDIR)/$(TOOLS)/cmake/bin
GO := $(if $(shell go version 2> /dev/null | grep -E 'go1\.(2[3-9]|[3-9][0-9])'),,$(TOOLS)/go/bin/go)
CMAKE := $(if $(shell command -v cmake),,$(TOOLS)/cmake/bin/cmake)
EMSCRIPTEN := $(TOOLS)/emscripten/bin
GPU_PACKAGES := $(CURDIR)/build/gpu-packages
GPU_MODULES := chardet click filelock jinja2 matplotlib nanobind numpy outlines_core PIL psutil \
	pydantic_core pynvml pytest rapidfuzz regex rich sacrebleu safetensors scikit_build_core sentencepiece tensorboard
DIST_TOOLS := build/dist-tools
JOBS ?= 2
# The tests start hundreds of Pythons. Where those may not write bytecode, each would compile the package anew.
PYTEST = $(BIN)/python -m compileall -q src && $(BIN)/python -m pytest --numprocesses $(JOBS) --dist loadfile
ROUNDS ?= 5000
TORCH ?= 2.11.0
TORCH_ENV = build/torch-$(TORCH)
NEEDS_DATA = $(if $(DATA),,$(error name the folder of corpora: make $@ DATA=folder))

.PHONY: install c go wasm demo lint test test-all sanitize fuzz dist test-torch bench gpu-check

install: $(INSTALLED)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Python sources are used where they lie; only the native core has to be built again.
$(INSTALLED): pyproject.toml constraints.txt $(MODULE) | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]' \
		--config-settings cmake.define.SEQSMITH_WERROR=ON
	touch $@

$(TOOLS)/cmake/bin/cmake $(TOOLS)/go/bin/go $(EMSCRIPTEN)/emcmake:
	scripts/get_tool.sh '$(CURDIR)/$(TOOLS)' $(word 1,$(subst /, ,$(@:$(TOOLS)/%=%)))

c: $(CMAKE)
	cmake -S . -B build/c-objects -DSEQSMITH_BUILD=c -DCMAKE_BUILD_TYPE=Release
	cmake --build build/c-objects --parallel $(JOBS)
	cmake --install build/c-objects --prefix build/c

# Go does not see that a C library has changed, so its checksum is made part of the flags.
go: c $(GO)
	cd bindings/go && export CGO_ENABLED=1 CC="$${CC:-cc}" && \
		export CGO_CFLAGS="-O2 -DSEQSMITH_CHECKSUM=$$(cksum < ../../build/c/lib/libseqsmith.a | cut -d' ' -f1)" && \
		test -z "$$(gofmt -l . | tee /dev/stderr)" && go vet ./... && go test ./... && \
		go build -o ../../build/go/example ./example

wasm: export PATH := $(CURDIR)/$(EMSCRIPTEN):$(PATH)
wasm: $(CMAKE) $(EMSCRIPTEN)/emcmake
	emcmake cmake -S . -B build/wasm-objects -DSEQSMITH_BUILD=js -DCMAKE_BUILD_TYPE=Release
	cmake --build build/wasm-objects --parallel $(JOBS)
	cmake --install build/wasm-objects --prefix build/npm

demo: install
	$(BIN)/python examples/demo.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

test: lint
	$(PYTEST)

test-all: lint
	$(PYTEST) -m 'slow or not slow'

sanitize: install
	@command -v clang++ > /dev/null || { echo "sanitize needs Clang: apt install clang libclang-rt-dev"; exit 2; }
	SEQSMITH_FUZZ_ROUNDS=$(ROUNDS) $(BIN)/python -m pytest -m slow tests/native/test_native_sanitizers.py

fuzz: install
	SEQSMITH_FUZZ_ROUNDS=$(ROUNDS) $(BIN)/python -m pytest -m 'slow or not slow' tests/fuzz

# In an environment of its own, so that packaging needs no PyTorch.
dist:
	$(PYTHON) -m venv --clear $(DIST_TOOLS)
	$(DIST_TOOLS)/bin/pip install build
	rm -rf dist
	$(DIST_TOOLS)/bin/python -m build

# The demo and the quick tests, on the built wheel and another PyTorch. On Linux that is a download of gigabytes.
test-torch: dist
	$(PYTHON) -m venv $(TORCH_ENV)
	$(TORCH_ENV)/bin/pip uninstall --yes seqsmith
	$(TORCH_ENV)/bin/pip install 'torch==$(TORCH)' "$$(echo dist/seqsmith-*.whl)[dev]"
	$(TORCH_ENV)/bin/python examples/demo.py
	$(TORCH_ENV)/bin/python -m pytest $(TESTS)

bench: install
	$(NEEDS_DATA)
	$(BIN)/python -m benchmarks '$(DATA)'

# Uses the machine's own Python, PyTorch and build tools, so it needs no network. The benchmarks run even if a
# test fails.
gpu-check:
	$(NEEDS_DATA)
	@$(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit(\
		f"gpu-check needs a CUDA device, and PyTorch {torch.__version__} in {sys.executable} finds none")'
	@$(PYTHON) -c 'import sys, importlib.util as u; missing = [m for m in sys.argv[1:] if not u.find_spec(m)]; \
		missing and sys.exit(f"gpu-check needs these modules in {sys.executable}: {missing}")' $(GPU_MODULES)
	rm -rf '$(GPU_PACKAGES)'
	$(PYTHON) -m pip install --no-index --no-build-isolation --no-deps --target '$(GPU_PACKAGES)' \
		--config-settings build-dir=build/gpu-native .
	export PYTHONPATH='$(GPU_PACKAGES)'; $(PYTHON) -m pytest tests/gpu; tests=$$?; \
		$(PYTHON) -m benchmarks.gpu '$(DATA)' && exit $$tests
