"""The operating systems that a node can run, and their apt sources as an installer leaves them."""

import platform
from dataclasses import dataclass
from pathlib import Path

from provision.errors import BadInput, did_you_mean

KEYRINGS = Path("/usr/share/keyrings")


@dataclass(frozen=True)
class Archive:
    uri: str
    suites: tuple[str, ...]


@dataclass(frozen=True)
class Release:
    name: str
    codename: str
    archives: tuple[Archive, ...]
    components: str
    keyring: Path  # on the controller, to verify the archive while an image is built
    keyring_package: str
    kernel_package: str
    extra_packages: tuple[str, ...] = ()
    deb822_file: str | None = None

    def source_lines(self, options: str = "") -> list[str]:
        return [
            f"deb {options}{archive.uri} {suite} {self.components}"
            for archive in self.archives
            for suite in archive.suites
        ]

    def controller_source_lines(self) -> list[str]:
        return self.source_lines(f"[signed-by={self.keyring}] ")

    def source_files(self) -> dict[str, str]:
        if self.deb822_file is None:
            return {"etc/apt/sources.list": "\n".join(self.source_lines()) + "\n"}
        stanzas = [
            f"Types: deb\nURIs: {archive.uri}\nSuites: {' '.join(archive.suites)}\n"
            f"Components: {self.components}\nSigned-By: {KEYRINGS / self.keyring.name}\n"
            for archive in self.archives
        ]
        return {
            "etc/apt/sources.list": f"# The sources are in /{self.deb822_file}\n",
            self.deb822_file: "\n".join(stanzas),
        }


def _debian(version: str, codename: str) -> Release:
    return Release(
        name=f"debian-{version}",
        codename=codename,
        archives=(
            Archive("http://deb.debian.org/debian", (codename, f"{codename}-updates")),
            Archive("http://security.debian.org/debian-security", (f"{codename}-security",)),
        ),
        components="main non-free-firmware",
        keyring=KEYRINGS / "debian-archive-keyring.gpg",
        keyring_package="debian-archive-keyring",
        kernel_package="linux-image-amd64",
    )


def _ubuntu(version: str, codename: str, *extra_packages: str, deb822: bool = True) -> Release:
    main, security = "http://archive.ubuntu.com/ubuntu", "http://security.ubuntu.com/ubuntu"
    if platform.machine() != "x86_64":
        main = security = "http://ports.ubuntu.com/ubuntu-ports"
    return Release(
        name=f"ubuntu-{version}",
        codename=codename,
        archives=(
            Archive(main, (codename, f"{codename}-updates")),
            Archive(security, (f"{codename}-security",)),
        ),
        components="main restricted universe multiverse",
        keyring=KEYRINGS / "ubuntu-archive-keyring.gpg",
        keyring_package="ubuntu-keyring",
        kernel_package="linux-image-virtual",  # the generic kernel, less a gigabyte of firmware
        extra_packages=extra_packages,
        deb822_file="etc/apt/sources.list.d/ubuntu.sources" if deb822 else None,
    )


RELEASES = {
    release.name: release
    for release in (
        _ubuntu("22.04", "jammy", deb822=False),
        _ubuntu("24.04", "noble"),
        _ubuntu("26.04", "resolute", "sudo-rs"),
        _debian("12", "bookworm"),
        _debian("13", "trixie"),
    )
}


def default_name() -> str:
    on_ubuntu = platform.freedesktop_os_release()["ID"] == "ubuntu"
    return "ubuntu-24.04" if on_ubuntu else "debian-13"


def choose(name: str | None) -> Release:
    if name is None:
        name = default_name()
    if name not in RELEASES:
        raise BadInput(
            f'There is no lab OS "{name}".{did_you_mean(name, RELEASES)} '
            f"The choices: {', '.join(RELEASES)}."
        )
    return RELEASES[name]
