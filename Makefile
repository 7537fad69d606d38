# The lab needs root; the build doesn't.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=CI,SCALEUP_LAB_CACHE,SCALEUP_LAB_BINARIES env PATH="$$PATH")
export PATH := $(HOME)/.cargo/bin:$(PATH):/usr/sbin:/sbin

# How many tests run at once. Each has a lab of up to five hosts.
LABS ?= 3
SCRIPTS := .ci/run tests/lab/lab $(wildcard tests/*.sh tests/lab/*.sh tests/lab/files/*.sh src/host/scripts/*.sh)

.PHONY: demo test lint build tools

demo: build
	$(AS_ROOT) tests/lab/demo.sh

# ONLY=name runs the tests whose names contain it.
test: lint
	$(AS_ROOT) tests/lab/build.sh
	cargo test --locked --no-fail-fast --config 'target."cfg(unix)".runner="tests/as-root.sh"' -- \
		--test-threads $(LABS) $(ONLY)

lint: tools
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck $(SCRIPTS)

build: tools
	cargo build --locked

tools:
	tests/install-tools.sh
