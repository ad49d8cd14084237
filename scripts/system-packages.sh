#!/bin/sh
# Installs those of the named apt packages that are missing.
set -eu

missing=
for package; do
    [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Installing:$missing"
$SUDO apt-get update -qq
# On Ubuntu, needrestart would restart this machine's services without asking.
$SUDO env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
    apt-get install -qq --no-install-recommends -oDPkg::Lock::Timeout=600 $missing
