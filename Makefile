PYTHON ?= python3
BIN := .venv/bin
SAMPLE := resources/passlens_resources/samples/cnn.onnx

.PHONY: run test lint setup

run: setup
	@if [ -n "$$DISPLAY$$WAYLAND_DISPLAY" ]; then \
		$(BIN)/passlens $(SAMPLE); \
	else \
		mkdir -p build && \
		$(BIN)/passlens sweep $(SAMPLE) -o build/sample.passlens && \
		$(BIN)/passlens window build/sample.passlens --screenshot build/screenshot.png && \
		echo "There is no display, so the window's picture is in build/screenshot.png"; \
	fi

test: lint
	$(BIN)/pytest -q -n 2

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup:
	@PYTHON="$(PYTHON)" sh scripts/setup.sh
