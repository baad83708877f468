#!/bin/sh
# Run the Array API's own test suite on both backends: array-api.sh CHECKOUT [pytest options]
set -eu

checkout=${1:-}
if [ ! -d "$checkout/array-api/src" ]; then
    echo "This needs a checkout of the suite, with its submodule:" >&2
    echo "  git clone --recurse-submodules https://github.com/data-apis/array-api-tests" >&2
    echo "  make array-api CHECKOUT=array-api-tests" >&2
    exit 2
fi
shift
root=$(cd "$(dirname "$0")/../.." && pwd)
cd "$checkout"

export ARRAY_API_TESTS_MODULE=tensorweft ARRAY_API_TESTS_VERSION=2025.12 TENSORWEFT_FALLBACK=allow
status=0
for backend in cpu webgpu; do
    echo "On $backend:"
    TENSORWEFT_BACKEND=$backend "$root/.venv/bin/python" -m pytest -q -p no:cacheprovider --disable-warnings \
        array_api_tests --max-examples 5 --derandomize --disable-deadline \
        --xfails-file "$root/tests/ecosystem/array_api_failures.txt" "$@" || status=1
done
exit $status
