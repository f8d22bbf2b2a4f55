# Open3D and PyMeshLab, which Nerfstudio needs, have no build for a later Python.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# The tests' rooms are too small to keep two threads busy, so each core runs files of its own.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 NUMBA_NUM_THREADS=1
# Without bytecode, each process that the tests start would compile torch and Nerfstudio again.
KEEP_BYTECODE := PYTHONDONTWRITEBYTECODE=

# Each of these expands to the Debian package in its second argument if the system lacks the first.
library = $(shell PATH="$$PATH:/sbin" ldconfig -p | grep -qF '$(1)' || echo $(2))
program = $(shell command -v $(1) >/dev/null || echo $(2))
python = $(shell $(PYTHON) -c '$(1)' 2>/dev/null || echo $(2))

# Open3D and OpenCV link the libraries. Some of Nerfstudio's dependencies build from source.
MISSING = $(strip \
	$(call library,libusb-1.0.so.0,libusb-1.0-0) \
	$(call library,libEGL.so.1,libegl1) \
	$(call library,libGL.so.1,libgl1) \
	$(call library,libglib-2.0.so.0,libglib2.0-0) \
	$(call library,libgomp.so.1,libgomp1) \
	$(call program,c++,build-essential) \
	$(call python,import ensurepip,python3-venv) \
	$(call python,import sysconfig; open(sysconfig.get_path("include") + "/Python.h"),python3-dev))

.PHONY: demo test setup system-packages

demo: setup
	$(BIN)/quicksplat demo

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(ONE_THREAD) $(KEEP_BYTECODE) $(BIN)/pytest -n logical --maxprocesses 4 --dist loadfile

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml | system-packages
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile -e '.[dev]'
	touch $@

system-packages:
	@missing='$(MISSING)'; \
	if [ -z "$$missing" ]; then :; \
	elif command -v apt-get >/dev/null; then \
		$(SUDO) apt-get update && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $$missing; \
	else \
		echo "Install your system's equivalents of these Debian packages: $$missing" >&2; exit 1; \
	fi
