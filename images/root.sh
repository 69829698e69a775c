#!/bin/bash
# Builds the default root image as out/root.squashfs. `skep setup` runs this in a scratch folder
# that holds root.packages and root-configure.sh, and says in ROOT_PRIVILEGE how it acts as root.
set -euo pipefail

unset "${!PYTHON@}" SOURCE_DATE_EPOCH

packages=$(grep -v '^#' root.packages | paste -sd,)

# mmdebstrap's own mounts need a second user id, so with only one the devices are bound here.
# shellcheck disable=SC2016
case $ROOT_PRIVILEGE in
contained-root) mode=(--mode=root) ;;
own-namespace)
    mode=(--mode=root --skip=chroot/mount
        --extract-hook='for d in null urandom; do touch "$1/dev/$d"; mount --bind "/dev/$d" "$1/dev/$d"; done'
        --customize-hook='umount "$1/dev/null" "$1/dev/urandom"')
    ;;
*) mode=(--mode=unshare) ;;
esac

# The hook is passed as text because mmdebstrap's namespace may be unable to read this folder.
# shellcheck disable=SC2016
ROOT_CONFIGURE=$(cat root-configure.sh) mmdebstrap \
    --variant=apt --format=tar --architectures=amd64 \
    --include="$packages" \
    --aptopt='Acquire::Retries "3"' \
    --aptopt='APT::Sandbox::User "root"' \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt='path-exclude=/usr/share/info/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' \
    --customize-hook='chroot "$1" sh -euc "$ROOT_CONFIGURE"' \
    "${mode[@]}" trixie - ${SKEP_DEBIAN_MIRROR:+"$SKEP_DEBIAN_MIRROR"} >root.tar

# LZ4 in small blocks, because an emulated guest pays for every byte that it decompresses.
# sqfstar 4.5.1 now and then writes unreadable blocks. The files that it damaged each had a near
# twin, so its search for duplicates is suspect, and off.
echo "compressing the image"
sqfstar -quiet -no-progress -no-duplicates -comp lz4 -b 32768 out/root.squashfs <root.tar

# Such damage is silent, and would show only as a bus error in some later task.
echo "checking the image"
paste <(tar -tvf root.tar | cut -c1) <(tar -tf root.tar --quoting-style=literal) |
    sed -n 's/^-\t\.//p' |
    xargs -d '\n' sqfscat -no-wildcards out/root.squashfs |
    cmp - <(tar -xOf root.tar)
