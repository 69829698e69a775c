# shellcheck shell=bash
# Sourced by the checks that install Python packages.

UV_VERSION=0.13.15

# Usage: venv NAME PYTHON_MINOR PACKAGE...
# Makes $PEERS/NAME, an environment of Python 3.PYTHON_MINOR, if it is missing, and installs the
# packages there. uv finds or downloads that Python.
venv() {
    local folder=$PEERS/$1 python=3.$2 tools=$PEERS/uv-$UV_VERSION candidate
    shift 2
    [[ -x $tools/bin/uv ]] || python3 -m pip install --quiet --target "$tools" "uv==$UV_VERSION"
    if [[ ! -x $folder/bin/python ]]; then
        for candidate in "${PYENV_ROOT:-$HOME/.pyenv}/versions/$python".*/bin/python; do
            [[ ! -x $candidate ]] || python=$candidate
        done
        "$tools/bin/uv" venv --quiet --python "$python" "$folder"
    fi
    "$tools/bin/uv" pip install --quiet --python "$folder/bin/python" "$@"
}

PYTHON_CLIENT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../../clients/python")

# Usage: client_venv NAME PYTHON_MINOR [PACKAGE]...
# As venv, with Skep's Python package from this checkout and the tools that check it.
client_venv() {
    venv "$@" --editable "$PYTHON_CLIENT" pytest==9.2.0 mypy==2.5.0
}

# Usage: client_tests NAME PYTEST_ARGUMENT...
# Runs pytest in that environment, with the package's fixtures. No key reaches the frameworks, and
# their telemetry is off.
client_tests() {
    env -i PATH="$PATH" HOME="$HOME" SKEP_BIN="$(realpath "$SKEP_BIN")" \
        SKEP_CACHE="${SKEP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/skep}" \
        HARBOR_TELEMETRY=0 LANGSMITH_TRACING=false LITELLM_LOCAL_MODEL_COST_MAP=True \
        PYTHONPATH="$PYTHON_CLIENT/tests" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
        "$PEERS/$1/bin/python" -m pytest -q -p no:cacheprovider -p harness "${@:2}"
}

# Usage: client_types NAME MYPY_ARGUMENT...
# Checks the types of the package's files against what that environment has.
client_types() {
    local folder
    folder=$(realpath "$PEERS/$1")
    (cd "$PYTHON_CLIENT" && "$folder/bin/mypy" --cache-dir "$folder/mypy" "${@:2}")
}
