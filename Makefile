# A front for CMake. `make CMAKE_FLAGS=-DGESSO_CUDA=OFF` passes options on.

JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
TESTS ?= tests

PYTHON = build/venv/bin/python
PYTEST = $(PYTHON) -m pytest -q -n $(JOBS) --dist worksteal $(TESTS)
CHECKED = -DGESSO_TESTS=ON -DGESSO_WERROR=ON
RELEASED = -DGESSO_SHARED_PROGRAMS=ON -DGESSO_ZSH_FOLDER=vendor-completions -DGESSO_CUDA=REQUIRED \
	'-DGESSO_CUDA_ARCHITECTURES=80;86;89;90;100;120'
C_FILES = $(shell find include src apps tests bench examples packaging -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')

# $(call build,FOLDER,OPTIONS)
build = cmake -S . -B $(1) --log-level=NOTICE $(2) $(CMAKE_FLAGS) && cmake --build $(1) --parallel $(JOBS)
MAKEFLAGS += --no-print-directory

.PHONY: all checked test test-sanitize packages test-packages lint lint-workflows format lavapipe compilers clients clean

all:
	$(call build,build)

# The optimised build, with the tests and with warnings as errors.
checked:
	$(call build,build,$(CHECKED))

# Every test, on the optimised build and on every GPU that it finds.
test: build/venv/ready checked
	GESSO_BIN_DIR=build/bin $(PYTEST)

# The same under AddressSanitizer and UndefinedBehaviorSanitizer. CUDA cannot run under them, and
# Vulkan drivers leak, so the only GPU is lavapipe, once `make lavapipe` has installed it.
test-sanitize: build/venv/ready
	$(call build,build/sanitize,$(CHECKED) -DGESSO_SANITIZE=ON -DGESSO_CUDA=OFF)
	VK_DRIVER_FILES=none VK_ICD_FILENAMES=none GESSO_BIN_DIR=build/sanitize/bin $(PYTEST)

# A .deb and a portable archive, in build/packages/out. It needs nvcc, or CMAKE_FLAGS=-DGESSO_CUDA=OFF.
packages:
	$(call build,build/packages,$(RELEASED))
	rm -rf build/packages/out
	cd build/packages && cpack -B out && rm -r out/_CPack_Packages

# Installs each package, the .deb through sudo, and removes it again. pip builds the last commit.
test-packages: build/venv/ready packages
	$(PYTHON) -m pytest -q tests/packaging/packages.py

lint: build/venv/ready checked
	clang-format --dry-run --Werror $(C_FILES)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy --cache-dir build/mypy tools bench/beside_peer.py
	$(PYTHON) -m mypy --cache-dir build/mypy --strict --follow-imports normal --no-explicit-package-bases python/gesso
	run-clang-tidy -quiet -p build -j $(JOBS) '^$(CURDIR)/(src|apps|tests|bench|examples|packaging)/.*\.c$$' > build/tidy.log 2>&1 \
		|| { grep -A4 -E 'error|warning:' build/tidy.log; exit 1; }

lint-workflows: build/actionlint/bin/actionlint
	PATH="$(CURDIR)/build/actionlint/bin:$$PATH" actionlint
build/actionlint/bin/actionlint:
	micromamba create --yes --quiet --prefix $(CURDIR)/build/actionlint -c conda-forge actionlint shellcheck

format: build/venv/ready
	clang-format -i $(C_FILES)
	$(PYTHON) -m ruff format .

# Debian's lavapipe lacks cooperative matrices. Only these of conda-forge's libraries go on the search path.
lavapipe: build/lavapipe/libraries
build/lavapipe/libraries:
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) -c conda-forge mesa-lavapipe vulkan-validation-layers
	mkdir $@
	ln -s $(addprefix ../lib/,libVkLayer_khronos_validation.so libstdc++.so.6 libgcc_s.so.1) $@

# The compilers of cards that are not here, for tests/compilers.
compilers: build/compilers/ready
build/compilers/ready: tools/fetch_compilers.sh | build/venv/ready
	$< $(@D) $(PYTHON)
	touch $@

# Other programs' clients of ComfyUI's protocol, for tests/server.
clients: build/clients/open_webui
build/clients/open_webui: | build/venv/ready
	$(PYTHON) -m pip download --quiet --disable-pip-version-check --no-deps --ignore-requires-python --dest $(@D) open-webui==0.12.4
	unzip -q $(@D)/open_webui-*.whl open_webui/utils/images/comfyui.py -d $(@D)
	rm $(@D)/open_webui-*.whl

build/venv/ready: tests/requirements.txt tests/server/requirements.txt
	python3 -m venv build/venv
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r $<
	touch $@

clean:
	rm -rf build

include fuzz.mk
include platforms.mk
