# The lab needs root; the build doesn't.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=CI,SCALEUP_LAB_CACHE,SCALEUP_LAB_BINARIES env PATH="$$PATH")
export PATH := $(HOME)/.cargo/bin:$(PATH):/usr/sbin:/sbin

# How many tests run at once. Each has a lab of up to five hosts.
LABS ?= 3
SCRIPTS := .ci/run tests/lab/lab $(wildcard tests/*.sh tests/lab/*.sh tests/lab/files/*.sh src/*/scripts/*.sh)

CARGO_TEST := cargo test --locked --no-fail-fast --config 'target."cfg(unix)".runner="tests/as-root.sh"'

.PHONY: demo test soak planner bench lab lint build tools

demo: build
	$(AS_ROOT) tests/lab/demo.sh

# ONLY=name runs the tests whose names contain it.
test: lint lab
	$(CARGO_TEST) -- --test-threads $(LABS) $(ONLY)

# Its labs are small, and mostly wait. SEED=N picks other moments, and TRIAL=text the trials whose names contain it.
soak: LABS = 5
soak: lab $(if $(ONLY),,planner)
	$(CARGO_TEST) --test hosts -- --ignored --test-threads $(LABS) $(ONLY)

# Only this package is optimised, so the libraries are not built again.
planner: tools
	cargo test --locked --config profile.test.package.scaleup.opt-level=2 --config profile.test.package.scaleup.debug=false \
		--config profile.test.package.scaleup.debug-assertions=false --config profile.test.package.scaleup.overflow-checks=true \
		--bin scaleup -- --ignored --nocapture

bench: tools
	cargo build --locked --config profile.dev.package.scaleup.opt-level=2 --config profile.dev.package.scaleup.debug=false \
		--config profile.dev.package.scaleup.debug-assertions=false
	tests/bench.sh target/debug/scaleup

lab: tools
	$(AS_ROOT) tests/lab/build.sh

lint: tools
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck $(SCRIPTS)

build: tools
	cargo build --locked

tools:
	tests/install-tools.sh
