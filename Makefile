# A front for CMake. `make CMAKE_FLAGS=-DGESSO_CUDA=OFF` passes options on.

JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
TESTS ?= tests

PYTHON = build/venv/bin/python
PYTEST = $(PYTHON) -m pytest -q -n $(JOBS) --dist worksteal $(TESTS)
CHECKED = -DGESSO_TESTS=ON -DGESSO_WERROR=ON
C_FILES = $(shell find include src apps tests bench examples packaging -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')

# $(call build,FOLDER,OPTIONS)
build = cmake -S . -B $(1) --log-level=NOTICE $(2) $(CMAKE_FLAGS) && cmake --build $(1) --parallel $(JOBS)
MAKEFLAGS += --no-print-directory

.PHONY: all checked test test-release lint format lavapipe clean

all:
	$(call build,build)

# The optimised build, with the tests and with warnings as errors.
checked:
	$(call build,build,$(CHECKED))

# Every test, under AddressSanitizer and UndefinedBehaviorSanitizer. CUDA cannot run under them, and
# Vulkan drivers leak, so the only GPU is lavapipe, once `make lavapipe` has installed it.
test: build/venv/ready
	$(call build,build/sanitize,$(CHECKED) -DGESSO_SANITIZE=ON -DGESSO_CUDA=OFF)
	VK_DRIVER_FILES=none VK_ICD_FILENAMES=none GESSO_BIN_DIR=build/sanitize/bin $(PYTEST)

# The same tests on the optimised build, and on every GPU that it finds.
test-release: build/venv/ready checked
	GESSO_BIN_DIR=build/bin $(PYTEST)

lint: build/venv/ready checked
	clang-format --dry-run --Werror $(C_FILES)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy --cache-dir build/mypy tools
	run-clang-tidy -quiet -p build -j $(JOBS) '^$(CURDIR)/(src|apps|tests|bench|examples|packaging)/.*\.c$$' > build/tidy.log 2>&1 \
		|| { grep -A4 -E 'error|warning:' build/tidy.log; exit 1; }

format: build/venv/ready
	clang-format -i $(C_FILES)
	$(PYTHON) -m ruff format .

# Debian's lavapipe lacks cooperative matrices. Only these of conda-forge's libraries go on the search path.
lavapipe: build/lavapipe/libraries
build/lavapipe/libraries:
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) -c conda-forge mesa-lavapipe vulkan-validation-layers
	mkdir $@
	ln -s $(addprefix ../lib/,libVkLayer_khronos_validation.so libstdc++.so.6 libgcc_s.so.1) $@

build/venv/ready: tests/requirements.txt tests/server/requirements.txt
	python3 -m venv build/venv
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r $<
	touch $@

clean:
	rm -rf build

include fuzz.mk
include platforms.mk
