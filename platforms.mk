# Other systems and processors: see docs/platforms.md. `tools/setup.sh --platforms` installs what these need.

.PHONY: windows arm test-windows test-arm test-old-cpu test-platforms

# $(call cross,NAME,OPTIONS) configures build/NAME, and $(call targets,NAME,TARGETS) builds there.
cross = cmake -S . -B build/$(1) --log-level=NOTICE --no-warn-unused-cli --toolchain cmake/toolchains/$(1).cmake \
	-DGESSO_LIBRARIES=$(CURDIR)/build/$(1)/libraries $(CHECKED) $(2) $(CMAKE_FLAGS)
targets = cmake --build build/$(1) --parallel $(JOBS) --target $(2)
# $(call tidy,NAME,TARGET,FILES): clang-tidy on the files that only this platform compiles.
tidy = run-clang-tidy -quiet -p build/$(1) -j $(JOBS) -extra-arg=--target=$(2) -extra-arg=-Wno-ignored-optimization-argument \
	-extra-arg=-Wno-unused-command-line-argument '$(3)\.c$$'
PLATFORM_PYTEST = GESSO_BIN_DIR=build/bin $(PYTHON) -m pytest -q

build/windows/libraries/ready: tools/platforms/windows-libraries.sh
	JOBS=$(JOBS) $< $(@D)
	touch $@

build/arm64/libraries/ready: tools/platforms/arm-libraries.sh
	$< $(@D)
	touch $@

windows: build/windows/libraries/ready
	$(call cross,windows,-DGESSO_SHARED_PROGRAMS=ON)
	$(call targets,windows,gesso_cli)
	tools/platforms/windows-zip.sh build/windows build/packages

arm: build/arm64/libraries/ready
	$(call cross,arm64,-DGESSO_CUDA=OFF)
	$(call targets,arm64,gesso_cli)

# Each compares its pictures with those of this machine's own build.
test-windows: windows all build/venv/ready
	$(call targets,windows,platform_tests)
	$(call tidy,windows,x86_64-w64-mingw32,(_windows|windows_files))
	$(PLATFORM_PYTEST) tests/platforms/on_windows.py

test-arm: arm all build/venv/ready
	$(call targets,arm64,platform_tests)
	$(call tidy,arm64,aarch64-linux-gnu,neon)
	$(PLATFORM_PYTEST) -n $(JOBS) tests/platforms/on_arm.py

test-old-cpu: all build/venv/ready
	$(PLATFORM_PYTEST) -n $(JOBS) tests/platforms/on_old_cpu.py

test-platforms: test-windows test-arm test-old-cpu
