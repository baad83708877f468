#!/bin/sh
# Install tensorweft and both example plugins into a clean environment, and use them from outside the checkout.
set -eu

root=$(cd "$(dirname "$0")/../.." && pwd)
examples=$root/examples/plugins
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

"${PYTHON:-python3}" -m venv env
PATH=$scratch/env/bin:$PATH
pip install --quiet --no-compile "$root" "$examples"/tensorweft-* torch==2.13.0 pytest scikit-learn
cp -r "$examples/tensorweft-distances/tests" distances
cp -r "$examples/tensorweft-torch/tests" backend

python -m tensorweft
python -m tensorweft kernels | grep '^PairwiseDistances  *tensorweft-distances  *tensorweft-distances'
pytest -q distances backend
pytest -q --pyargs tensorweft.testing --backend torch
TENSORWEFT_BACKEND=torch python "$root/examples/digits.py" >digits.txt
tail -n 3 digits.txt
grep -q '^Backend: torch$' digits.txt
grep -Eq '^Held-out accuracy: (9[5-9]|100)\.' digits.txt
