#!/bin/bash
# Makes empty task disks of the usual sizes as out/BYTES.btrfs, because copying one is quicker than
# formatting. `skep setup` runs this in a scratch folder that holds disk-format.sh.
set -euo pipefail

for ((size = 64 << 20; size <= 16 << 30; size *= 2)); do
    sh disk-format.sh formatted "$size"
    cp --sparse=always formatted "out/$size.btrfs"
    rm formatted
done
