PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install run test lint peers benchmark

install: .venv/installed

# The editable install is an import hook, which type checkers cannot follow, and which loses to any
# folder named bqfl beside a script. So a folder that holds only a link to bqfl goes on the path too.
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "BQFL needs Python 3.14: make PYTHON=python3.14")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[test,lint]'
	mkdir -p .venv/source && ln -sfn ../../bqfl .venv/source/bqfl
	echo ../../../source > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/bqfl-source.pth"
	touch $@

run: install
	$(BIN)/bqfl run $(ARGS)

# Tests start hundreds of processes, which need not each compile the source.
test: install
	$(BIN)/python -m compileall -q bqfl/*.py launcher ledger node qnn tests/support
	$(BIN)/python -m pytest -n 2 --dist loadgroup $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

peers: .venv-peers/installed

.venv-peers/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet -r $<
	touch $@

benchmark: install peers
	$(BIN)/python -m benchmarks $(or $(ARGS),engine flower)
