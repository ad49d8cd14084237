from pathlib import Path
from textwrap import dedent

import pytest


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """Works in an empty folder. Call it with the text of hosts.yml, and other files by name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PROVISION_INVENTORY", raising=False)
    monkeypatch.delenv("ANSIBLE_VAULT_PASSWORD_FILE", raising=False)

    def write(hosts=None, files=()):
        for name, text in {"hosts.yml": hosts, **dict(files)}.items():
            if text is not None:
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                Path(name).write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return Path("hosts.yml")

    return write
