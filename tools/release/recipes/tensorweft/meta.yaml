package:
  name: tensorweft
  version: 0.1.0
  top-level:
    - tensorweft
source:
  # The unpacked source distribution, which `make recipe` writes. Not the checkout itself: pyodide-build copies all of
  # this folder, by default to a place beside the recipe, and so would copy the checkout into itself.
  # For a published archive, replace `path` with its `url` and `sha256`.
  path: ../../../../build/recipe/source
requirements:
  run:
    - numpy
test:
  imports:
    - tensorweft
about:
  summary: NumPy-style tensors with autodiff on any GPU and in the browser, from one pure-Python wheel
  license: Apache-2.0
