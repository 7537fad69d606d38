# The lab needs root; the build doesn't.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=CI,SCALEUP_LAB_CACHE,SCALEUP_LAB_BINARIES env PATH="$$PATH")
export PATH := $(CURDIR)/target/tools/bin:$(CURDIR)/target/tools/go/bin:$(HOME)/.cargo/bin:$(PATH):/usr/sbin:/sbin

# How many tests run at once. Each has a lab of up to five hosts.
LABS ?= 3
SCRIPTS := .ci/run tests/lab/lab $(wildcard tests/*.sh tests/*/*.sh tests/lab/files/*.sh) $(shell find src -name '*.sh')

CARGO_FLAGS := --locked --config 'target."cfg(unix)".runner="tests/as-root.sh"'
CARGO_TEST := cargo test $(CARGO_FLAGS) --no-fail-fast

.PHONY: demo test test-all test-install soak planner bench dist release lab lint build tools test-tools

demo: build
	$(AS_ROOT) tests/lab/demo.sh

# Of the lab tests, only those in tests/hosts/core.txt and a slice of the others. SEED=N picks another slice.
test:
	$(MAKE) --no-print-directory --jobs 2 lint lab
	$(CARGO_TEST) --bins --test cli
	tests/core.sh $(CARGO_TEST) --test hosts -- --test-threads $(LABS)

# ONLY=name runs the tests whose names contain it. SCALEUP_LAB_ETCD=3.7.4 runs them on that version, in place of 3.6.
test-all: lint lab
	$(CARGO_TEST) -- --test-threads $(LABS) $(ONLY)

# cargo installs the last commit, not the working tree.
test-install: dist
	tests/install-tools.sh git man-db
	cargo install --locked --force --git file://$(CURDIR) --root target/installed --target-dir target/from-git scaleup
	$(AS_ROOT) tests/release/install.sh target/installed

# Its labs are small, and mostly wait. SEED=N picks other moments, and TRIAL=text the trials whose names contain it.
soak: LABS = 5
soak: lab $(if $(ONLY),,planner)
	$(CARGO_TEST) --test hosts -- --ignored --test-threads $(LABS) $(ONLY)

# Only this package is optimised, so the libraries are not built again.
planner: tools
	cargo test --locked --config profile.test.package.scaleup.opt-level=2 --config profile.test.package.scaleup.debug=false \
		--config profile.test.package.scaleup.debug-assertions=false --config profile.test.package.scaleup.overflow-checks=true \
		--bin scaleup -- --ignored --nocapture

# ONLY picks among inventory, grow, convert, look, clients and bulk. RUNS=N takes medians of N; VERBOSE=1 times each line.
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
	tests/release/licences.sh

build: tools
	cargo build --locked

tools:
	tests/install-tools.sh

test-tools: tools
	tests/install-tools.sh python3-pip
	tests/install-test-tools.sh
