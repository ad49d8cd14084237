# Each target installs what it needs on a fresh Debian or Ubuntu machine.

BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
KEYRING := $(if $(shell grep -sx ID=ubuntu /etc/os-release),ubuntu-keyring) debian-archive-keyring
LAB_PACKAGES := python3-venv mmdebstrap systemd-container slirp4netns iproute2 openssh-client $(KEYRING)
TEST_PACKAGES := $(LAB_PACKAGES) git gcc libc6-dev pciutils stress-ng
VM_PACKAGES := $(TEST_PACKAGES) qemu-system-x86 qemu-utils e2fsprogs ovmf

.PHONY: demo test-unit test test-vm test-heavy test-gpu gpu-wheels bench lint docs lock

demo:
	@$(call set-up,$(LAB_PACKAGES))
	@SUDO=$(SUDO) PATH="$(CURDIR)/$(BIN):$$PATH" sh scripts/demo.sh

# It needs no root. test_loads.py is left out by name because it imports PyTorch.
test-unit: .venv/installed
	@$(compile)
	$(BIN)/pytest --numprocesses 2 -m 'not (slow or system or vm or heavy)' \
		--ignore tests/burnin/program/test_loads.py

test:
	@$(call set-up,$(TEST_PACKAGES),.venv/torch)
	$(by-file) --numprocesses 4

test-vm:
	@$(call set-up,$(VM_PACKAGES),.venv/torch)
	$(by-file) --numprocesses 2 -m vm

test-heavy:
	@$(call set-up,$(TEST_PACKAGES),.venv/torch)
	$(by-file) --numprocesses 3 -m heavy

# It installs nothing, so that it works offline. docs/test-gpu.md has its options, for ARGS.
test-gpu:
	python3 scripts/gpu_test $(ARGS)

gpu-wheels: .tools/bin/uv
	.tools/bin/python scripts/gpu_test/wheels.py .tools/bin/uv

bench:
	@$(call set-up,$(LAB_PACKAGES) rsync)
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.large_inputs
	$(BIN)/python benchmarks/peers

lint:
	@$(call set-up,python3-venv)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python scripts/settings_page.py > docs/settings.md

lock: .tools/bin/uv
	.tools/bin/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group dev --output-file requirements.lock

set-up = SUDO=$(SUDO) sh scripts/system-packages.sh $(1) && $(MAKE) --silent .venv/installed $(2) && $(compile)
# A file's tests share its nodes, and conftest.py starts the longest files first.
by-file = $(BIN)/pytest --dist loadfile --no-loadscope-reorder
# Or every command would compile it all again wherever PYTHONDONTWRITEBYTECODE is set.
compile = $(BIN)/python -m compileall -q provision roles

.tools/bin/uv: requirements.lock
	python3 -m venv .tools
	.tools/bin/pip install --quiet $(shell grep '^uv==' requirements.lock)
	touch $@

# uv brings a newer Python where the system's is too old.
.venv/installed: .tools/bin/uv pyproject.toml provision/__init__.py
	.tools/bin/uv venv --quiet --allow-existing .venv
	.tools/bin/uv pip install --quiet --compile-bytecode --python .venv --requirements requirements.lock --editable .
	touch $@

# The loads run on a real PyTorch, on the CPU. Any build will do, so it isn't in the lock file.
# pip, unlike uv, takes the build that the machine's pip.conf points to.
.venv/torch: .venv/installed
	$(BIN)/pip install --quiet torch==2.13.0
	touch $@
