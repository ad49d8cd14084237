"""The files of a freshly installed server, built with mmdebstrap."""

import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from provision.lab import controller
from provision.lab.files import make_directory, write
from provision.lab.processes import run
from provision.lab.record import Lab
from provision.lab.releases import Release

USER = "lab"
USER_ID = 1000

_PACKAGES = (
    "ca-certificates",
    "dbus",
    "iproute2",
    "libpam-systemd",
    "openssh-server",
    "python3",
    "sudo",
    "systemd",
    "systemd-sysv",
)

_FINISH = f"""
dpkg --purge nftables  # Debian brings it along, but it is the hardening role's to install
useradd --uid {USER_ID} --create-home --shell /bin/bash --groups sudo --password '*' {USER}
chmod 440 /etc/sudoers.d/{USER}
update-ca-certificates
apt-get update --error-on=any
# Each node gets its own.
rm -f /etc/ssh/ssh_host_* /var/lib/dbus/machine-id
# They fire at random times, and would take apt's locks in the middle of a test.
systemctl disable apt-daily.timer apt-daily-upgrade.timer
"""


@dataclass(frozen=True)
class Recipe:
    """All that decides an image's contents, and so its name in the cache."""

    codename: str
    mirrors: list[str]
    packages: list[str]
    early_files: dict[str, str]  # in place before any package is configured
    files: dict[str, str]
    script: str


def recipe(
    release: Release,
    *,
    files: Mapping[str, str],
    script: str,
    packages: tuple[str, ...] = (),
    early_files: Mapping[str, str] | None = None,
) -> Recipe:
    return Recipe(
        codename=release.codename,
        mirrors=release.controller_source_lines(),
        packages=[*_PACKAGES, release.keyring_package, *release.extra_packages, *packages],
        early_files=dict(early_files or {}),
        files={
            **release.source_files(),
            **controller.local_certificates(),
            f"etc/sudoers.d/{USER}": f"{USER} ALL=(ALL:ALL) NOPASSWD: ALL\n",
            **files,
        },
        script=_FINISH + script,
    )


def build(lab: Lab, recipe: Recipe, root: Path) -> None:
    staging = root.with_name("staging")
    _stage(recipe.early_files, staging / "early")
    _stage(recipe.files, staging / "late")
    _mmdebstrap(
        lab,
        "--variant=important",
        "--skip=cleanup/apt/lists",
        f"--include={','.join(recipe.packages)}",
        f'--setup-hook=cp -R {shlex.quote(str(staging))}/early/. "$1"',
        f'--customize-hook=cp -R {shlex.quote(str(staging))}/late/. "$1"',
        # Ubuntu's systemd-resolved leaves a link to a file that exists only once it runs.
        '--customize-hook=cp --remove-destination /etc/resolv.conf "$1/etc/resolv.conf"',
        f'--customize-hook=chroot "$1" sh -ec {shlex.quote(recipe.script)}',
        recipe.codename,
        root,
        *recipe.mirrors,
    )
    shutil.rmtree(staging)
    # Copies of the controller's, which each node replaces.
    for name in ("etc/resolv.conf", "etc/hostname"):
        (root / name).unlink(missing_ok=True)
    (root / "etc/machine-id").write_text("")  # empty, so that systemd draws one at first boot


def extract(lab: Lab, release: Release, package: str, root: Path) -> None:
    """Unpack one package of a release's archive into `root`."""
    options = ("--variant=extract", f"--include={package}")
    _mmdebstrap(lab, *options, release.codename, root, *release.controller_source_lines())


def _mmdebstrap(lab: Lab, *arguments: str | Path) -> None:
    proxies = {f"{scheme}_proxy": url for scheme, url in controller.apt_proxies(lab).items()}
    run(
        lab,
        # In namespaces of its own, no mount or process of the build can outlive it.
        *("unshare", "--mount-proc", "--pid", "--kill-child"),
        "mmdebstrap",
        "--mode=root",
        *arguments,
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", **proxies},
        seconds=3600,
    )


def _stage(files: Mapping[str, str], directory: Path) -> None:
    make_directory(directory)
    for name, text in files.items():
        write(directory / name, text)
