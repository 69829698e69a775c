#!/bin/sh
# Runs inside the root image once its packages are installed.

# A cell is disposable, so pip may install system-wide.
cat >/etc/pip.conf <<END
[global]
break-system-packages = true
disable-pip-version-check = true
root-user-action = ignore
END

cat >/etc/gitconfig <<END
[user]
	name = Skep
	email = skep@localhost
[init]
	defaultBranch = main
[safe]
	directory = *
END

# Nothing of the machine that built the image stays in it.
echo skep >/etc/hostname
: >/etc/resolv.conf

# The image is read-only, so a module without byte code would be compiled again in every cell.
python3 -m compileall -q /usr/lib/python3*

# Nearly every program loads the locale as it starts: from an archive, one file in place of twelve.
localedef --add-to-archive /usr/lib/locale/C.utf8

mkdir -p /workspace
