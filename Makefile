PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test install

demo: .venv/installed-core
	$(BIN)/triplegan demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2 --dist loadfile

install: .venv/installed-all

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-core: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-all: .venv/installed-core
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[dev,dicom,fid,heic,onnx,pretrained,tensorboard]'
	touch $@
