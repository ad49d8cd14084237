from testinfra.host import Host

from provision.api import Node, expect, expect_service, fingerprint, not_applicable, output

from . import users
from .role import PACKAGES, time_service
from .settings import Settings


def test_accounts_have_their_groups_keys_and_sudo(
    host: Host, node: Node, settings: Settings
) -> None:
    if not settings.users or node.facts.rented_container:
        not_applicable("base_users has none to make here")
    for user in settings.users:
        account = host.user(user.name)
        assert account.exists, f"there is no account {user.name}"
        for group in users.groups(user):
            assert group in account.groups, f"{user.name} isn't in the group {group}"
        if user.keys:
            held = output(host, "ssh-keygen -l -f %s/.ssh/authorized_keys", account.home).split()
            for key in map(fingerprint, user.keys):
                assert key in held, f"{user.name} lacks the key {key}"
        if user.sudo == "passwordless":
            output(host, "runuser -u %s -- sudo -n true", user.name)


def test_packages_are_installed(host: Host, settings: Settings) -> None:
    missing = [
        name for name in (*PACKAGES, *settings.packages) if not host.package(name).is_installed
    ]
    assert not missing, f"missing: {' '.join(missing)}"


def test_time_zone(host: Host, settings: Settings) -> None:
    if settings.timezone is None:
        not_applicable("base_timezone isn't set")
    zone = output(host, "timedatectl show --value --property=Timezone")
    link = f"L {zone} {settings.timezone}"
    # An old name such as US/Eastern is a link to the zone, in tzdata's own list.
    if zone != settings.timezone and host.run("grep -Fx %s /usr/share/zoneinfo/tzdata.zi", link).rc:
        expect("the time zone", zone, settings.timezone)


def test_time_sync_is_on(host: Host, node: Node) -> None:
    if node.facts.container:
        not_applicable("a container shares its host's clock")
    expect_service(host, time_service(node.facts))


def test_journal_is_persistent_and_bounded(host: Host, settings: Settings) -> None:
    expect_service(host, "systemd-journald")
    lines = output(host, "systemd-analyze cat-config systemd/journald.conf").splitlines()
    merged = {name: value for name, _, value in (line.partition("=") for line in lines)}
    expect("Storage", merged.get("Storage"), "persistent")
    expect("SystemMaxUse", merged.get("SystemMaxUse"), f"{settings.journal_megabytes}M")


def test_security_updates_spare_the_gpu_stack(host: Host, settings: Settings) -> None:
    config = output(host, "apt-config dump").splitlines()
    for line in (
        f'APT::Periodic::Unattended-Upgrade "{settings.security_updates:d}";',
        'Unattended-Upgrade::Automatic-Reboot "false";',
        'Unattended-Upgrade::Package-Blacklist:: "nvidia";',
    ):
        assert line in config, f"apt's settings lack {line}"
    read = "do '/etc/needrestart/needrestart.conf'; print $nrconf{restart}"
    expect("needrestart's mode", output(host, "perl -e %s", read), "l")
    if settings.security_updates:
        expect_service(host, "apt-daily.timer")
        expect_service(host, "apt-daily-upgrade.timer")


def test_the_desktop_is_off(host: Host, node: Node, settings: Settings) -> None:
    desktop = node.facts.desktop
    if desktop is None or not settings.headless:
        not_applicable("there is no desktop to turn off")
    assert not host.service(desktop.unit).is_running, f"{desktop.unit} is running"
    state = output(host, "systemctl show --value --property=LoadState %s", desktop.unit)
    expect(desktop.unit, state, "masked")
