# `make fuzz` runs every target of tests/fuzz under libFuzzer, and `make fuzz-gguf` runs one. They need clang and
# its runtime libraries. Each keeps its corpus, and any input that broke it, in build/fuzz/runs/TARGET.

FUZZ_SECONDS ?= 600
FUZZ_FLAGS ?=
FUZZ_RUNS = $(addprefix fuzz-,safetensors gguf torch tokenizers prompt flags requests graphs)
FUZZ_BUILD = -DCMAKE_C_COMPILER=clang -DCMAKE_C_FLAGS=-fsanitize=fuzzer-no-link -DGESSO_FUZZ=ON -DGESSO_TESTS=ON \
	-DGESSO_SANITIZE=ON -DGESSO_CUDA=OFF -DGESSO_PULL=OFF

.PHONY: fuzz fuzzers $(FUZZ_RUNS)

fuzz: $(FUZZ_RUNS)

fuzzers:
	$(call build,build/fuzz,$(FUZZ_BUILD)) --target fuzzers

# A target changes its working folder, so every path is absolute.
$(FUZZ_RUNS): RUN = $(CURDIR)/build/fuzz/runs/$*
$(FUZZ_RUNS): fuzz-%: fuzzers
	mkdir -p $(RUN)/corpus
	python3 tests/fuzz/fuzz_seeds.py $* $(RUN)
	build/fuzz/tests/bin/fuzz_$* -max_total_time=$(FUZZ_SECONDS) -timeout=30 -close_fd_mask=3 -print_final_stats=1 \
		-dict=$(RUN)/dictionary -artifact_prefix=$(RUN)/ $(FUZZ_FLAGS) $(RUN)/corpus $(RUN)/seeds
