#!/bin/bash
# Provides out/vhost-device-vsock, which is the VM's vsock device: from PATH if the version there
# is the right one, or else built from source. `skep setup` runs this in a scratch folder.
set -euo pipefail

name=vhost-device-vsock
version=0.3.0

if [[ $("$name" --version 2>/dev/null) == "$name $version" ]]; then
    cp "$(command -v "$name")" out/
elif command -v cargo >/dev/null; then
    cargo install "$name" --version "$version" --locked --root install --target-dir target
    cp "install/bin/$name" out/
else
    echo "install Rust so that cargo can build $name $version, or put that program on PATH" >&2
    exit 1
fi
