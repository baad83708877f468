#!/bin/sh
# Install tensorweft into clean environments, and run the README's first example on both backends outside the checkout:
# the wheel with the oldest Python and NumPy, and the last commit, by its git URL, with the newest.
set -eu

OLDEST_PYTHON=3.11 OLDEST_NUMPY=2.0.0 NEWEST_PYTHON=3.14

root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

# Makes the environment of a version: from that Python if it is installed, else from conda-forge's.
create() {
    if "python$1" -c "" 2>/dev/null; then
        "python$1" -m venv "$1"
    elif command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$scratch/$1" --channel conda-forge "python=$1" pip >/dev/null
    else
        echo "This needs python$1, or micromamba to fetch it." >&2
        exit 1
    fi
}

try() {
    "$1/bin/python" -c "import sys, numpy; print('Python', sys.version.split()[0], 'with NumPy', numpy.__version__)"
    for backend in cpu webgpu; do
        TENSORWEFT_BACKEND=$backend "$1/bin/python" -W error example.py
    done
}

awk '/^```python$/ { inside = 1; next } inside && /^```/ { exit } inside' "$root/README.md" >example.py
cat >>example.py <<'END'
import numpy as np
assert "site-packages" in tw.__file__
assert np.allclose(np.from_dlpack(w), [2, -1, 0.5], atol=1e-3)
assert np.concatenate([w, w], 0).device == np.where(w > 0, w, 0).device == w.device
END

create $OLDEST_PYTHON
$OLDEST_PYTHON/bin/python -m pip wheel --quiet --no-deps "$root"
$OLDEST_PYTHON/bin/python -m pip install --quiet --no-compile tensorweft-*.whl numpy==$OLDEST_NUMPY
try $OLDEST_PYTHON

create $NEWEST_PYTHON
$NEWEST_PYTHON/bin/python -m pip install --quiet --no-compile "git+file://$root"
try $NEWEST_PYTHON

# The cpu kernels and the protocols are where versions of NumPy differ.
cp -r "$root"/tests .
for version in $OLDEST_PYTHON $NEWEST_PYTHON; do
    $version/bin/python -m pip install --quiet --no-compile pytest ml_dtypes "$($version/bin/python -m pip freeze | grep ^numpy)"
    $version/bin/python -m pytest -q --configurations cpu,none tests/ops/test_interchange.py tests/engine/test_numpy_calls.py
    $version/bin/python -m pytest -q --pyargs tensorweft.testing --backend cpu
done
