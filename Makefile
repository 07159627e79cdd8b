# Each target makes the environment that it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
# tests/conftest.py orders the files.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder --durations 10

.PHONY: demo test test-slow lint

demo: .venv/.installed
	$(BIN)/prefetchd demo $(DATA)

test: .venv/.installed-dev
	$(PYTEST)

# Needs micromamba on the PATH.
test-slow: .venv/.installed-slow
	$(PYTEST) --timeout 900 tests/slow

# mypy reads Ultralytics, for the trainers that subclass its own.
lint: .venv/.installed-slow
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[fast]'
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/.installed

# Ultralytics asks for opencv-python, which would overwrite cv2. The extra has the rest of its needs.
# pip would compile on one core. Some packages hold files that no Python can compile.
.venv/.installed-slow: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile -e '.[slow]'
	$(BIN)/pip install --no-compile --no-deps ultralytics
	$(BIN)/python -m compileall -qq -j 0 -x '/tests?/|cfnlint' .venv/lib || true
	touch $@ .venv/.installed-dev .venv/.installed
