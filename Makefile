NEW_ENOUGH = import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c '$(NEW_ENOUGH)' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
IMAGE ?= kubeplace:0.1.0
FUZZ_SECONDS ?= 20
# Twice the two cores, because a test on a sandbox mostly waits.
WORKERS ?= 4
# The tests start hundreds of processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
# Runs them all, and then fails if one missed a target.
benchmarks = missed=0; for one in $(1); do OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.$$one || missed=1; done; exit $$missed

.PHONY: demo test lint install-test verify bench bench-packing bench-scale bench-churn bench-plans bench-sharing bench-gangs bench-queue bench-hostile bench-backlog bench-console chaos differential fuzz node-test card-test kind-test image crds reference constraints

demo: .venv/all.installed
	@$(BIN)/kubeplace demo --pause

# In the folders' order the long files come early, and short ones are left to even out the workers' ends.
test: .venv/dev.installed
	$(BIN)/pytest --numprocesses=$(WORKERS) --dist=loadfile --no-loadscope-reorder

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

install-test: .venv/dev.installed
	tests/install.sh $(BIN)/python

verify: test lint install-test

bench: .venv/bench.installed
	$(call benchmarks,throughput latency candidates dra_trace dra_mig)

bench-packing: .venv/bench.installed
	$(call benchmarks,"packing --plot docs/packing.png" departures)

bench-scale: .venv/bench.installed
	$(call benchmarks,scale production_trace)

bench-churn: .venv/bench.installed
	$(call benchmarks,churn)

bench-plans: .venv/bench.installed
	$(call benchmarks,consolidation)

bench-sharing: .venv/bench.installed
	$(call benchmarks,fairness)

bench-gangs: .venv/bench.installed
	$(call benchmarks,gangs racks)

bench-queue: .venv/bench.installed
	$(call benchmarks,"waits --plot docs/queue.png" queue_replay)

bench-backlog: .venv/bench.installed
	$(call benchmarks,backlog)

bench-console: .venv/bench.installed
	$(call benchmarks,console)

bench-hostile: .venv/bench.installed
	$(call benchmarks,hostile)

chaos: .venv/dev.installed
	$(BIN)/python -m tests.chaos.run
	$(BIN)/python -m tests.chaos.workloads --pods 500 --kills 18
	$(BIN)/python -m tests.chaos.claims --pods 600 --kills 18
	$(BIN)/python -m tests.chaos.collisions --pods 300 --kills 9

differential: .venv/dev.installed
	KUBEPLACE_DIFFERENTIAL_CALLS=10000 $(BIN)/pytest -s tests/e2e/test_rest_differential.py
	KUBEPLACE_DIFFERENTIAL_PODS=2000 $(BIN)/pytest -s tests/e2e/test_node_filters.py
	KUBEPLACE_DIFFERENTIAL_CLAIMS=2000 $(BIN)/pytest -s tests/e2e/test_claims_differential.py

fuzz: .venv/fuzz.installed
	$(BIN)/python -m tests.fuzz.run --seconds $(FUZZ_SECONDS) $(ARGS)

node-test: .venv/dev.installed
	$(BIN)/python -m tests.node.prepare
	tests/node/confine.sh $(BIN)/pytest tests/node $(ARGS)

card-test: .venv/dev.installed
	@$(BIN)/python -m tests.card.run $(ARGS)

kind-test: .venv/dev.installed image
	tests/kind/run.sh $(IMAGE)

image:
	docker build --tag $(IMAGE) .

crds: .venv/all.installed
	$(BIN)/python -m kubeplace.api.crds crds charts/kubeplace/files/crds
	$(BIN)/python -m kubeplace.workload.aliases > charts/kubeplace/files/counted-resources.yaml

reference: crds
	$(BIN)/python docs/reference/generate.py

constraints: | $(BIN)/python
	$(BIN)/pip install --quiet --upgrade --upgrade-strategy eager --editable '.[dev,fuzz]'
	{ head -1 constraints.txt; $(BIN)/pip freeze --exclude-editable; } > .venv/constraints.txt
	mv .venv/constraints.txt constraints.txt

$(BIN)/python:
	$(or $(PYTHON),$(error kubeplace needs Python 3.11 or later; name one with PYTHON=)) -m venv .venv

# Python compiles what it imports, which is a small part of what pip would.
.PRECIOUS: .venv/%.installed
.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing kubeplace[$*] into .venv"
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt --editable '.[$*]'
	@touch $@
