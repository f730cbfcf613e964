# Each target makes its own virtual environment, and needs only Python and a C++20 compiler.
PYTHON ?= python3
PYTEST_FLAGS ?=

.PHONY: demo test test-build test-cpp test-python clean

demo: .venv-demo/bin/python
	.venv-demo/bin/python -m pip install --quiet .
	.venv-demo/bin/outerbound demo

test: test-cpp test-python

# One build serves the installed package and the C++ tests. Without isolation it is incremental.
test-build: .venv-test/bin/python
	.venv-test/bin/python -m pip install --quiet cmake ninja pybind11 scikit-build-core
	.venv-test/bin/python -m pip install --quiet --no-build-isolation ".[test]" \
		--config-settings=build-dir=build/test \
		--config-settings=cmake.define.OUTERBOUND_TESTS=ON \
		--config-settings=cmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON

test-build test-cpp test-python: export PATH := $(CURDIR)/.venv-test/bin:$(PATH)

test-cpp: test-build
	.venv-test/bin/ctest --test-dir build/test --output-on-failure --no-tests=error

test-python: test-build
	.venv-test/bin/python -m pytest $(PYTEST_FLAGS)

.venv-%/bin/python:
	$(PYTHON) -m venv .venv-$*

clean:
	rm -rf build dist wheelhouse .venv-demo .venv-test
