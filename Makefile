PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
RESULTS := docs/results

.PHONY: sweep test integration lint headline

sweep: $(READY)  ## Tune a few real layers: on the GPU if there is one, else by estimate.
	$(BIN)/tuner sweep --suite quick

test: $(READY)
	$(BIN)/pytest -q -n auto --dist worksteal -m "not integration"

integration: $(READY)  ## The slow tests, and those that need PostgreSQL, Ray or Chromium.
	$(BIN)/pytest -q -n 2 --dist loadfile -m integration

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict tuner
	$(BIN)/lint-imports

headline: $(READY)  ## Needs a GPU. Run it again to resume.
	$(BIN)/python benchmarks/headline.py $(RESULTS)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev,html,hf,postgres,ray]"
	touch $@
