"""The inventory that a new site starts with."""

from pathlib import Path

from provision.errors import BadInput
from provision.inventory.load import DEFAULT_FILES

_TEXT = """\
# Your servers and their settings, in Ansible's YAML format.
#
#   provision node add gpu1 --address 192.0.2.10 --user ubuntu --group gpu
#   provision plan gpu1              what would change
#   provision apply gpu1             change it, verify it and burn it in
#   provision roles ROLE             a role's settings
#   provision inventory show gpu1    where each of a host's settings comes from
#
# A host's own setting beats its group's, and a group's beats one under "all".
# Settings can also go in group_vars/GROUP.yml and host_vars/HOST.yml beside this file,
# and passwords and tokens in a file there that ansible-vault has encrypted.
all:
  vars:
    # ansible_user: ubuntu
    # ansible_ssh_private_key_file: ~/.ssh/id_ed25519
    # ansible_ssh_common_args: -J bastion.example.com
    # base_timezone: Europe/London
  children:
    gpu:
      vars:
        # hardening_open_ports: [8888]
        # burnin_duration: 24h
        # vllm_model: Qwen/Qwen2.5-72B-Instruct-AWQ
        # provision_skip_roles: [tensorrt]
      hosts:
"""


def start_site(folder: Path) -> Path:
    for name in (*DEFAULT_FILES, Path("hosts")):
        if (folder / name).exists():
            raise BadInput(f"{folder / name} is there already, so nothing was written.")
    path = folder / DEFAULT_FILES[0]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("x") as file:
            file.write(_TEXT)
    except OSError as error:
        raise BadInput(f"{path}: can't write it: {error.strerror}.") from None
    return path
