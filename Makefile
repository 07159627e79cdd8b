# Each target makes the environment that it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
# tests/conftest.py orders the files.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder --durations 10
C_FILES := $(wildcard prefetchd/kernels/c/*.[ch] tests/kernels/*.c)
WARNINGS := -fsyntax-only -Wall -Wextra -Werror
VECTORS := $(if $(filter aarch64,$(shell uname -m)),-DNEON=1,-DAVX2=1 -mavx2 -mfma -mbmi2)

.PHONY: demo test test-slow lint

demo: .venv/.installed
	$(BIN)/prefetchd demo $(DATA)

test: .venv/.installed-dev
	$(PYTEST)

# Needs micromamba, and the Debian packages that .ci/run names.
test-slow: .venv/.installed-slow
	$(PYTEST) --timeout 900 tests/slow

# mypy reads Ultralytics, for the trainers that subclass its own.
lint: .venv/.installed-slow
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	for set in '' '$(VECTORS)'; do $(CC) $(WARNINGS) $$set $(filter %.c,$(C_FILES)) || exit; done
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/.installed

# The trainers ask for opencv-python, which would overwrite cv2. The extra has their other needs.
# pip would compile on one core. Some packages hold files that no Python can compile.
.venv/.installed-slow: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile -e '.[slow]'
	$(BIN)/pip install --no-compile --no-deps ultralytics pixeltable-yolox mmdet==3.3.0 mmcv-lite==2.1.0
	$(BIN)/python -m compileall -qq -j 0 -x '/tests?/|cfnlint' .venv/lib || true
	touch $@ .venv/.installed-dev .venv/.installed
