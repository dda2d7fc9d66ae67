VENV ?= .venv
PYTHON ?= python$(shell cat .python-version)
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
# It asserts how long training takes, so it runs alone.
TIMED := tests/end_to_end/test_photos.py
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo test lint setup image-test

demo: setup  ## Train on digits, serve, and ask about two images
	$(BIN)/ood-guard demo

test: setup  ## All tests; those on real photos need OOD_GUARD_TEST_DATA
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder --ignore $(TIMED)
	$(BIN)/pytest $(TIMED)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(INSTALLED)
	@sh scripts/install.sh java

$(INSTALLED): pyproject.toml .python-version
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || sh scripts/install.sh venv
	$(PYTHON) -m venv $(VENV)
	@echo 'Installing the Python packages, about 7 GB'
	$(BIN)/pip install --quiet --no-compile --editable '.[train,dev]'
	@touch $@

image-test: setup  ## Build the CPU image and serve from it; needs root, buildah, mmdebstrap and micromamba
	$(BIN)/pytest tests/image/check_image.py
