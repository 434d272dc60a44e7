PYTHON ?= python3.15
BIN := .venv/bin

# Debian puts the broker in /usr/sbin, which is not on an ordinary user's path.
export PATH := $(PATH):/usr/sbin:/usr/local/sbin:/opt/homebrew/sbin

.PHONY: demo test lint warm mosquitto chromium
.NOTPARALLEL:

demo: .venv/.runtime warm
	$(BIN)/intentd demo $(ARGS)

test: .venv/.runtime mosquitto chromium
	@# The tracker and the sampler compile while pip installs the test dependencies.
	@$(MAKE) --no-print-directory warm & tracker_pid=$$!; \
	$(BIN)/intentd simulate syn1 --seconds 1 >/dev/null & sampler_pid=$$!; \
	$(MAKE) --no-print-directory .venv/.dev && wait $$tracker_pid && wait $$sampler_pid
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Compiles the kernel if its sources have changed, once here rather than in every test process.
warm: .venv/.runtime
	@echo '{"t": 0, "action": "move_to"}' | $(BIN)/intentd replay - --model handmethat >/dev/null

mosquitto:
	@if command -v mosquitto >/dev/null && command -v mosquitto_pub >/dev/null; then :; \
	elif command -v apt-get >/dev/null; then \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update && \
		$$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y mosquitto mosquitto-clients; \
	elif command -v brew >/dev/null; then brew install mosquitto; \
	else echo "The tests need Mosquitto and its clients: install them, then run make again." >&2; exit 1; fi

chromium:
	@if command -v "$${CHROMIUM:-chromium}" >/dev/null; then :; \
	elif command -v apt-get >/dev/null; then \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update && \
		$$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends chromium fonts-dejavu-core; \
	else echo "The tests need Chromium: install it, or set CHROMIUM to it or to Chrome, then run make again." >&2; exit 1; fi

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable '.[dev]'
	@touch $@ .venv/.runtime
