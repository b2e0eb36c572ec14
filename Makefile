PYTHON ?= python3
BIN := .venv/bin
EXTRAS := bedrock,cli,code,images,local,mcp,openapi,otel,postgres,prices,skills,temporal,vertex,web

# Many tests start a process, which would else compile every module anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow lint pins bench faults

install: .venv/.installed

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Ferrule needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv --constraint constraints.txt --editable '.[$(EXTRAS)]' --group dev
	@touch $@

demo: install
	@$(BIN)/python examples/weekday.py

test: install
	$(BIN)/pytest -q -n auto --dist worksteal -m 'not slow' $(ARGS)

test-slow: install
	$(BIN)/pytest -q -m slow $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Pin whatever pyproject.toml newly asks for. To upgrade, pass ARGS=--upgrade.
pins: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt $(ARGS)

bench: install
	$(BIN)/python bench/overhead/run.py $(ARGS)

faults: install
	$(BIN)/python bench/faults/run.py $(ARGS)
