"""The lab nodes, and the work that each tool does on them."""

import shlex
import subprocess
from pathlib import Path

import yaml

from provision.lab.login import ssh_command

_UNIT = r"[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n"  # noqa: E501
_STATE = """
find /srv/work -mindepth 1 -printf '%p %y %m %u %g\\n' | sort
find /srv/work -type f | sort | xargs sha256sum
systemctl show --property=Id,ActiveState,UnitFileState $(cd /etc/systemd/system; ls work-*)
dpkg-query --show
"""
_CHANGES = "find /srv/work -printf '%p %C@\\n'; systemctl show -p InvocationID 'work-*' | sort"


class Lab:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        everyone = yaml.safe_load((folder / "hosts.yml").read_text())["all"]
        self.hosts = {name: everyone["vars"] | own for name, own in everyone["hosts"].items()}

    def sh(self, node: str, script: str) -> str:
        argv = ssh_command(self.folder, node, ["sudo sh -ec", shlex.quote(script)], 22)
        return subprocess.check_output(argv, text=True, stdin=subprocess.DEVNULL)

    def prepare(self, node: str, scale: int) -> dict[str, list[str]]:
        """Returns the work's variables: 60 resources for each unit of `scale`."""
        count = 10 * scale
        services = [f"work-{number}" for number in range(count)]
        # Ansible's apt module needs it, and Mitogen can't import it in the run that installs it.
        self.sh(node, "apt-get -qq update; apt-get -qq install python3-apt 2>&1")
        installed = self.sh(
            node,
            f"for name in {' '.join(services)}; do "
            f"printf '{_UNIT}' > /etc/systemd/system/$name.service; done; systemctl daemon-reload; "
            "dpkg-query --show --showformat='${Package}\\n'",
        )
        return {
            "work_folders": [f"f{number}" for number in range(count)],
            "work_files": [f"f{number % count}/app{number}" for number in range(3 * count)],
            "work_packages": installed.split()[:count],
            "work_services": services,
        }

    def reset(self, node: str) -> None:
        self.sh(
            node,
            "rm -rf /srv/work /var/lib/provision; mkdir /srv/work; cd /etc/systemd/system; "
            "systemctl --quiet disable --now work-*",
        )

    def state(self, node: str) -> str:
        return self.sh(node, _STATE)

    def times_of_change(self, node: str) -> str:
        return self.sh(node, _CHANGES)
