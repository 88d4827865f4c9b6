# PYTHON selects the interpreter. The default is that of an existing $(VENV), or else the first of python3, python3.14
# and python3.15 that is 3.14 or later.
VENV := .venv
BIN := $(VENV)/bin
INSTALL := PYTHON="$(PYTHON)" sh scripts/install.sh

.PHONY: install demo test integration lint bench bench-ranking constraints

# uv does not compile an editable package, and Python caches no bytecode where PYTHONDONTWRITEBYTECODE is set.
install:
	@$(INSTALL) "$(VENV)" -c constraints.txt -e ".[dev]"
	@$(BIN)/python -m compileall -q src

demo: install
	$(BIN)/foretick sweep model=arima sweep.trials=12 tracking.experiment=demo
	$(BIN)/foretick sweep model=svr sweep.trials=12 tracking.experiment=demo
	$(BIN)/foretick sweep hybrid=arima_svr sweep.trials=12 tracking.experiment=demo
	$(BIN)/foretick compare --experiment demo
	$(BIN)/foretick promote --best --experiment demo --name sp500
	$(BIN)/foretick forecast sp500
	@echo
	@echo "To browse these runs in MLflow: $(BIN)/foretick ui"

test: install
	$(BIN)/pytest -q -n auto

integration: install
	@$(INSTALL) "$(VENV)" -c constraints.txt -e ".[dev,ray,postgres,browser]"
	$(BIN)/pytest -q -m integration

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# PANEL holds the data and backtest settings of the ranking benchmark. With CASES, only those cases of run.py run.
# OPTIONS holds the other arguments of run.py, such as --peer-workers 1.
bench: install $(if $(CASES),,bench-ranking)
	@$(INSTALL) .venv-peers -r benchmarks/peers.txt
	$(BIN)/python benchmarks/run.py $(if $(DATA),--data "$(DATA)") $(OPTIONS) $(CASES)

bench-ranking: install
	@$(BIN)/uv venv --quiet --allow-existing --no-project --python 3.11 .venv-qlib
	@$(BIN)/pip --python .venv-qlib install --quiet --disable-pip-version-check -r benchmarks/qlib.txt
	$(BIN)/python benchmarks/ranking.py qlib $(PANEL)

# Upgrades every pin to the latest release that resolves, for all platforms and supported Python versions.
constraints: install
	$(BIN)/uv pip compile pyproject.toml --quiet --upgrade --all-extras --universal --python-version 3.14 \
		--no-annotate --custom-compile-command "make constraints" --output-file constraints.txt
