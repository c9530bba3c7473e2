PYTHON ?= python3
BIN := .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet $(PIP_ARGS)
CHECKED_JS = $(shell grep -rlx "// @ts-check" assets)
DENO := DENO_NO_UPDATE_CHECK=1 $(BIN)/deno

.PHONY: run test gpu benchmark recording
.DELETE_ON_ERROR:

run: .venv/app.installed
	$(BIN)/python app.py $(ARGS)

test: .venv/requirements-dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(DENO) lint $(CHECKED_JS)
	$(DENO) fmt --check $(CHECKED_JS)
	$(DENO) check --no-remote $(CHECKED_JS)
	$(BIN)/python -m pytest -n 2 $(ARGS)

gpu: .venv/core.installed
	$(BIN)/python -m benchmarks.gpu

benchmark: .venv/requirements-dev.installed
	$(BIN)/python -m benchmarks.speed $(ARGS)

recording: .venv/requirements-dev.installed
	$(BIN)/python -m scripts.record

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# pip checks requires-python only when it installs the project itself, which these rules never do.
.venv/python.checked: pyproject.toml | $(BIN)/pip
	@$(BIN)/python -c 'import sys; sys.version_info >= (3, 15) or sys.exit("The Python in .venv is older than 3.15. Delete .venv, then run make with PYTHON=python3.15.")'
	touch $@

.venv/requirements-dev.installed: requirements-dev.txt requirements.txt | .venv/python.checked
	$(INSTALL) -r $<
	touch $@

# The tested versions if this platform has them all; otherwise what it has in the supported ranges.
.venv/app.installed .venv/core.installed: .venv/%.installed: .venv/%.txt requirements.txt
	$(INSTALL) -r $< -c requirements.txt --only-binary=:all: 2>/dev/null || $(INSTALL) -r $<
	touch $@

.venv/app.txt: pyproject.toml | .venv/python.checked
	$(BIN)/python -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' <$< >$@

.venv/core.txt: .venv/app.txt
	grep -Ev '^(gradio|plotly|segno|starlette)' $< >$@
	echo pytest >>$@
