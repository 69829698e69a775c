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
