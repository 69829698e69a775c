#!/bin/sh
# Usage: disk-format.sh FILE BYTES. Makes a sparse, empty task disk.
set -eu

truncate --size="$2" "$1"

# With mixed block groups, data and metadata draw on the same space. So a small disk is usable,
# and a full one can be emptied again. They also make tree nodes small, which an emulated guest
# copies and checksums at every snapshot.
mkfs.btrfs --quiet --mixed --data single --metadata single "$1" >/dev/null
