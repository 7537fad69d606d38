# The lab needs root; the build doesn't.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=CI,SCALEUP_LAB_CACHE,SCALEUP_LAB_BINARIES env PATH="$$PATH")
export PATH := $(CURDIR)/target/tools/bin:$(CURDIR)/target/tools/go/bin:$(HOME)/.cargo/bin:$(PATH):/usr/sbin:/sbin

# How many tests run at once. Each has a lab of up to five hosts.
LABS ?= 3
SCRIPTS := .ci/run tests/lab/lab $(wildcard tests/*.sh tests/*/*.sh tests/lab/files/*.sh) $(shell find src -name '*.sh')

CARGO_FLAGS := --locked --config 'target."cfg(unix)".runner="tests/as-root.sh"'
CARGO_TEST := cargo test $(CARGO_FLAGS) --no-fail-fast

.PHONY: demo test test-all test-install soak planner mutants bench dist release lab lint build tools test-tools

demo: build
	$(AS_ROOT) tests/lab/demo.sh

# Runs the linters, the unit and CLI tests, the lab tests in tests/hosts/core.txt, and a sample of the other lab tests.
# SEED=N picks another sample.
test:
	$(MAKE) --no-print-directory --jobs 2 lint lab
	$(CARGO_TEST) --bins --test cli
	tests/core.sh $(CARGO_TEST) --test hosts -- --test-threads $(LABS)

# Runs every test that is not marked as ignored. ONLY=name runs only the tests whose names contain that text.
# SCALEUP_LAB_ETCD=3.7.4 runs them on that version of etcd, in place of 3.6.
test-all: lint lab
	$(CARGO_TEST) -- --test-threads $(LABS) $(ONLY)

# Tests the archive, the .deb and `cargo install`. cargo installs the last commit, not the working tree.
test-install: dist
	tests/install-tools.sh git man-db
	cargo install --locked --force --git file://$(CURDIR) --root target/installed --target-dir target/from-git scaleup
	$(AS_ROOT) tests/release/install.sh target/installed

# Runs the ignored lab tests, which inject faults. Their labs are small and mostly wait, so more of them run at once.
# SEED=N picks other moments for the faults. TRIAL=text runs only the trials whose names contain that text.
soak: LABS = 5
soak: lab $(if $(ONLY),,planner)
	$(CARGO_TEST) --test hosts -- --ignored --test-threads $(LABS) $(ONLY)

# Runs the slow, ignored unit tests. Only scaleup itself is optimised, so its dependencies are not built again.
planner: tools
	cargo test --locked --config profile.test.package.scaleup.opt-level=2 --config profile.test.package.scaleup.debug=false \
		--config profile.test.package.scaleup.debug-assertions=false --config profile.test.package.scaleup.overflow-checks=true \
		--bin scaleup -- --ignored --nocapture

# Breaks a few safety checks in a copy of the source, and expects the simulation to notice each.
mutants: tools
	tests/mutants.sh

# Runs the benchmarks. ONLY picks among inventory, grow, convert, look, clients, clusters, bulk, backup, repair and idle.
# RUNS=N reports the median of N runs, and VERBOSE=1 gives the time of each line of output.
bench: release lab
	tests/install-tools.sh time iputils-ping vde-switch vde-wirefilter
	$(if $(filter inventory,$(or $(ONLY),inventory)),tests/bench/inventory.sh target/release/scaleup)
	$(if $(filter-out inventory,$(or $(ONLY),all)),cargo bench $(CARGO_FLAGS) --bench speed -- $(filter-out inventory,$(ONLY)))

dist: release
	tests/release/dist.sh

release: tools
	cargo build --locked --release

lab: test-tools
	$(AS_ROOT) tests/lab/build.sh

lint: test-tools
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck $(SCRIPTS)
	CGO_ENABLED=0 go -C tests/lab/etcd vet -modfile=3.6.mod -trimpath .
	promtool test rules tests/alerts_test.yml
	tests/release/licences.sh

build: tools
	cargo build --locked

tools:
	tests/install-tools.sh

test-tools: tools
	tests/install-tools.sh python3-pip
	tests/install-test-tools.sh
