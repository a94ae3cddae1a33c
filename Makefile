PYTHON ?= python3
BIN := .venv/bin
SAMPLE := resources/passlens_resources/samples/cnn.onnx

.PHONY: run test pytest lint setup installer test-installer

run: setup
	@if [ -n "$$DISPLAY$$WAYLAND_DISPLAY" ]; then \
		$(BIN)/passlens $(SAMPLE); \
	else \
		mkdir -p build && \
		$(BIN)/passlens sweep $(SAMPLE) -o build/sample.passlens && \
		$(BIN)/passlens window build/sample.passlens --screenshot build/screenshot.png && \
		echo "There is no display, so the window's picture is in build/screenshot.png"; \
	fi

test: lint pytest

pytest: setup
	@PYTHON="$(PYTHON)" sh scripts/setup.sh openssh-server
	$(BIN)/pytest -q -n 2

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

installer: setup
	$(BIN)/python packaging/installer.py

# Tests what is in dist/. It needs root, to make and enter a bare Debian system.
test-installer:
	@PYTHON="$(PYTHON)" sh scripts/setup.sh mmdebstrap xvfb xdotool desktop-file-utils git
	$(BIN)/pytest -v packaging/tests

setup:
	@PYTHON="$(PYTHON)" sh scripts/setup.sh
