PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q
IN_PAGE := $(BIN)/python -m tools.web.suite -q

# Mesa complains on stderr when this is unset, as it is in containers.
export XDG_RUNTIME_DIR ?= /tmp

# Tests run side by side, and OpenBLAS's threads spin while they wait for a core.
test-native test-configurations test-exhaustive test-sample test-plugins test-installs: export OMP_NUM_THREADS = 1

.PHONY: demo test test-native test-pages test-browser test-plugins test-models test-exhaustive array-api accuracy lint docs
.PHONY: gpu-report bench bench-dry bench-browser bench-docs playground lite recipe check-recipe ci-programs clean
.PHONY: test-slow test-release vulkan node chromium firefox clang clang-19 radv wine test-compilers test-compilers-quick
.PHONY: test-configurations test-installs soak fuzz test-matrix-units test-sample sample-chromium sample-firefox

demo: .venv/demo.installed vulkan
	$(BIN)/python examples/digits.py

# CI times each part.
STAGE = $(MAKE)

test:
	$(STAGE) test-native
	$(STAGE) test-pages
	$(STAGE) test-sample

test-slow: .venv/dev.installed vulkan
	$(PYTEST) -n auto --maxprocesses 4 -m slow $(ARGS)

# What CI has no time for, and a release needs.
test-release: test-slow test-installs check-recipe lite

# In browsers the tests run on both backends, but only some cases of each. A page keeps one core busy, so two run at once.
test-sample: .venv/dev.installed vulkan node chromium firefox
	$(IN_PAGE) --prepare
	$(MAKE) -j2 sample-chromium sample-firefox

# These are long, and test nothing that a browser changes. test-native and test-browser run them.
LONG_TESTS := ops/test_dtypes.py::test_promotion_is_jaxs engine/test_interrupts.py \
	onnx/test_loading.py::test_an_export_from_pytorch onnx/test_nodes.py \
	ops/every_op/test_decompositions.py::test_selftest ops/every_op/test_gradients.py::test_the_cases_reach_every_rule \
	ops/indexing/test_random_writes.py::test_writes_through_a_family_of_views \
	ops/test_factorization.py::test_backward_errors_of_a_large_matrix ops/test_factorization.py::test_gradients \
	ops/sorting/test_basic.py::test_a_row_longer_than_a_shader_loop ops/test_fft.py::test_long_lengths \
	ops/test_attention.py::test_memory_is_linear ops/test_attention.py::test_long_sequences_go_in_pieces \
	ops/test_attention.py::test_dropout_drops ops/test_attention.py::test_under_transforms \
	ops/test_attention.py::test_tangents webgpu/test_fusion.py::test_the_training_step \
	webgpu/test_variants.py::test_attention_that_shares webgpu/test_variants.py::test_products_that_are_large \
	transforms/test_jit_random_programs.py::test_on_the_cpu webgpu/test_pacing.py \
	webgpu/test_tuning.py::test_a_gain_within_the_noise_changes_nothing \
	webgpu/test_tuning.py::test_rounding_is_offered_only_on_request

# Both run the same Pyodide, so one of them is enough for cpu.
sample-chromium: CONFIGURATIONS := webgpu
sample-firefox: CONFIGURATIONS := cpu,webgpu
sample-chromium sample-firefox: sample-%:
	$(IN_PAGE) --configurations $(CONFIGURATIONS) --sample 1 $(addprefix --deselect=tests/,$(LONG_TESTS)) --browser $*

test-native: .venv/dev.installed vulkan chromium radv
	$(PYTEST) -n auto --maxprocesses 4 --dist worksteal --ignore tests/pages $(ARGS)

test-configurations: .venv/dev.installed vulkan
	$(PYTEST) -n auto --maxprocesses 4 --ignore tests/pages --everywhere \
		--configurations webgpu-tile-based,webgpu-software,webgpu-tiny $(ARGS)

test-pages: .venv/dev.installed node chromium
	$(PYTEST) tests/pages

test-browser: test-pages vulkan firefox
	$(IN_PAGE) $(ARGS)
	$(IN_PAGE) --browser firefox $(ARGS)

test-compilers: .venv/dev.installed vulkan node radv wine clang-19
	$(BIN)/python -m tools.shaders $(ARGS)

test-compilers-quick: .venv/dev.installed vulkan node radv wine
	$(BIN)/python -m tools.shaders --quick

# Debian's lavapipe has no matrix units, and its Node.js cannot wait for a GPU. This takes both from conda-forge.
test-matrix-units: .venv/dev.installed build/conda node
	NODE=$(CURDIR)/build/conda/bin/node VK_ICD_FILENAMES=$$(ls $(CURDIR)/build/conda/share/vulkan/icd.d/lvp_*) \
		$(BIN)/python -m tools.web.dawn -q tests/webgpu/test_variants.py --demand "float16 matmul: matrix units" $(ARGS)

build/conda:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge 'mesa-lavapipe>=26' 'nodejs>=25'

test-plugins: vulkan
	PYTHON=$(PYTHON) sh tools/ci/example-plugins.sh

test-installs: vulkan
	sh tools/ci/clean-installs.sh

soak: .venv/demo.installed vulkan
	$(BIN)/python tools/stress/soak.py $(ARGS)

FUZZ_SECONDS ?= 120

fuzz: .venv/fuzz.installed
	for target in checkpoint torch einsum onnx; do \
		$(BIN)/python tools/stress/fuzz.py $$target build/fuzz -max_total_time=$(FUZZ_SECONDS) $(ARGS) || exit; \
	done

test-models: .venv/test-models.installed vulkan node chromium
	$(PYTEST) -m large_model tests/models tests/pages $(ARGS)

test-exhaustive: .venv/dev.installed vulkan
	TENSORWEFT_TEST_EXHAUSTIVE=1 $(PYTEST) -n auto --maxprocesses 4 -m 'not large_model' \
		tests/ops/every_op/test_catalogue.py tests/ops/indexing/test_random_writes.py \
		tests/onnx/test_nodes.py tests/engine/test_memory.py $(ARGS)

array-api: .venv/array-api.installed vulkan
	@sh tools/ci/array-api.sh "$(CHECKOUT)" $(ARGS)

accuracy: .venv/dev.installed vulkan chromium
	$(BIN)/python -m benchmarks.accuracy

docs: .venv/dev.installed
	$(BIN)/python tools/docs/reference.py
	$(BIN)/mkdocs build

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/docs/reference.py --check
	$(BIN)/mkdocs build

# tinygrad needs a C compiler to read MiniLM.
bench: .venv/bench.installed vulkan clang
	$(BIN)/python -m benchmarks

# With PyTorch beside it, if that is installed in .venv and finds a GPU.
gpu-report: .venv/gpu-report.installed vulkan
	$(BIN)/python -m benchmarks.gpu_report $(ARGS)

bench-dry: .venv/bench-dry.installed radv node
	$(BIN)/python -m benchmarks.dry $(ARGS)

bench-browser: .venv/bench-browser.installed node chromium
	$(BIN)/python -m benchmarks.browser $(ARGS)

# After both of those.
bench-docs: .venv/bench.installed
	$(BIN)/python -m benchmarks.peers.publish

playground: .venv/web.installed node
	$(BIN)/python -m tools.site.playground $(ARGS)

lite: .venv/lite.installed node chromium
	$(BIN)/python -m tools.site.lite $(ARGS)

recipe: .venv/web.installed
	$(BIN)/python -m tools.release.recipe $(ARGS)

check-recipe: .venv/web.installed
	$(BIN)/python -m tools.release.recipe --check-only

# What .ci/run needs, installed in one go.
ci-programs: vulkan
	@sh tools/ci/ensure-programs.sh node chromium firefox radv wine

clean:
	rm -rf .venv .hypothesis .*_cache build dist
	rm -rf tools/web/node_modules tools/web/dawn/node_modules benchmarks/browser/node_modules examples/playground/node_modules
	rm -rf tools/shaders/node_modules benchmarks/dry/node_modules

vulkan:
	@sh tools/ci/ensure-vulkan.sh

node chromium firefox clang clang-19 radv wine:
	@sh tools/ci/ensure-programs.sh $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
