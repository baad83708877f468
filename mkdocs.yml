site_name: tensorweft
site_dir: build/site
use_directory_urls: false
strict: true
theme: readthedocs
hooks: [tools/docs/site_pages.py]
validation:
  anchors: warn
  omitted_files: warn
not_in_nav: source/
nav:
  - Start: index.md
  - Using it:
      - Guide: guide.md
      - From NumPy, JAX, PyTorch or tfjs: coming-from.md
      - Transforms: transforms.md
      - jit: jit.md
      - vmap: vmap.md
      - Deferred graphs: graph.md
      - Sparse and ragged tensors: sparse.md
      - Other libraries and Dask: ecosystem.md
      - Browser: browser.md
  - Models:
      - Training: training.md
      - Functions of layers: nn-functions.md
      - Pretrained models: models.md
      - Files: files.md
      - ONNX: onnx.md
  - What to expect:
      - dtypes: dtypes.md
      - Numerics: numerics.md
      - Bad data: bad-data.md
      - Platforms: platforms.md
      - Limits and faults: limits.md
      - Profiling: profiling.md
      - Performance: performance.md
  - Extending it:
      - Plugins: plugins.md
      - Backends: backends.md
      - Contributing: contributing.md
  - Internals:
      - Overview: internals/overview.md
      - Transforms and jit: internals/transforms.md
      - The WebGPU backend: internals/webgpu.md
      - The browser driver: internals/browser.md
      - Modules, files, ONNX and sparse tensors: internals/libraries.md
      - Glossary: internals/glossary.md
  - Reference:
      - Functions: reference.md
      - Kernels: kernels.md
      - Changelog: changelog.md
