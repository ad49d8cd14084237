"""What needs cards or NVIDIA's repository, under real systemd and apt, against stand-ins."""

import dataclasses

import pytest

from provision.api import AptRepository, Needs, Packages
from tests.support import gpus
from tests.support.nodes import CHECKOUT
from tests.support.partial import apply_partly
from tests.support.rigs import node_of

pytestmark = pytest.mark.system

STANDINS = CHECKOUT / "tests/standins"
CARDS = "nvidia_expected_gpus=2"
# Empty packages under NVIDIA's names, in a repository laid out and labelled as NVIDIA's is.
REPOSITORY = r"""
mkdir -p /srv/repos/ubuntu2404/x86_64 && cd /srv/repos/ubuntu2404/x86_64
for package in cuda-toolkit-13-0=13.0.2-1 nvidia-utils-580-server=580.196-1 \
    libnvidia-container1=1.18-1 libnccl2=2.28.9-1+cuda13.0 libnccl2=2.32.6-1+cuda13.4; do
    mkdir -p /tmp/empty/DEBIAN
    printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: none\nDescription: empty\n' \
        "${package%=*}" "${package#*=}" > /tmp/empty/DEBIAN/control
    dpkg-deb --build /tmp/empty . >&2
done
apt-ftparchive packages . > Packages
apt-ftparchive -o 'APT::FTPArchive::Release::Label=NVIDIA CUDA' release . > /tmp/Release
gpg -q --batch --passphrase '' --quick-generate-key standin ed25519 sign never
gpg --clearsign -o InRelease /tmp/Release
gpg --export --armor > 3bf863cc.pub
gpg --with-colons --list-keys | awk -F: '/^fpr/ {print $10}'
"""


@pytest.fixture(scope="module")
def node(shared_node, tmp_path_factory):
    gpus.install_driver(shared_node, tmp_path_factory.mktemp("driver"))
    gpus.fit(shared_node, "none", "none")
    shared_node.install("gpg", "gpg-agent", "apt-utils", "python3-numpy")
    return shared_node


def without(*kinds):
    return lambda role: (
        lambda *given: (item for item in role(*given) if not isinstance(item, kinds))
    )


def on_ubuntu(fingerprint=None):
    """The role's resources for the trader's rig, but for the packages."""

    def edit(role):
        def resources(node, settings):
            for item in without(Packages, Needs)(role)(node_of("trader"), settings):
                trusted = fingerprint and isinstance(item, AptRepository)
                yield dataclasses.replace(item, fingerprint=fingerprint) if trusted else item

        return resources

    return edit


def test_nvidia_s_repository_is_checked_and_pinned(node):
    fingerprint, mirror = node.sh(REPOSITORY), "cuda_repository=file:///srv/repos"
    assert (
        f"has fingerprint {fingerprint}, not EB69"
        in apply_partly(node, "cuda", on_ubuntu(), mirror).error
    )
    assert "provision-cuda" not in node.sh("ls /etc/apt/sources.list.d")

    assert apply_partly(node, "cuda", on_ubuntu(fingerprint), mirror).error is None
    assert apply_partly(node, "nccl", on_ubuntu()).error is None
    names = "cuda-toolkit-13-0 nvidia-utils-580-server libnvidia-container1 libnccl2"
    candidates = node.sh(
        f"apt-get -qq update; apt-cache policy {names} | awk '/Candidate/ {{print $2}}'"
    )
    assert candidates.split() == ["13.0.2-1", "(none)", "1.18-1", "2.28.9-1+cuda13.0"]

    # NVIDIA's keyring package adds an entry of its own. Ours must make way, not break apt.
    key = "[signed-by=/usr/share/keyrings/cuda-archive-keyring.gpg]"
    node.put(
        "/etc/apt/sources.list.d/cuda.list", f"deb {key} file:///srv/repos/ubuntu2404/x86_64/ /\n"
    )
    node.sh("apt-cache policy libnccl2")
    assert apply_partly(node, "cuda", on_ubuntu(fingerprint), mirror).error is None
    assert "provision-cuda" not in node.sh("ls /etc/apt/sources.list.d")
