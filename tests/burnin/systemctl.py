"""A stand-in for systemctl. A unit is active while a file of its name lies in the root."""

import os
import socket
import subprocess
import sys
from pathlib import Path

root = Path(__file__).parents[1]
verb, *units = (word for word in sys.argv[1:] if not word.startswith("--"))
if verb == "is-system-running":
    print("stopping" if (root / "shutting-down").exists() else "running")
for unit in units:
    if verb == "show":
        for path in root.glob(unit):
            print(f"Id={path.name}\nActiveState=active\n")
    elif verb == "stop":
        (root / unit).unlink()
    elif not unit.startswith("provision-burnin@"):
        (root / unit).touch()
    else:
        run_id = unit.partition("@")[2].removesuffix(".service")
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifications:
            notifications.bind(f"\0standin-systemctl-{os.getpid()}")
            notifications.settimeout(60)
            supervisor = subprocess.Popen(
                [sys.executable, root / "burnin", "--state", root / "state", "supervise", run_id],
                env={**os.environ, "NOTIFY_SOCKET": f"@standin-systemctl-{os.getpid()}"},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            (root / "pid").write_text(str(supervisor.pid))
            assert notifications.recv(100) == b"READY=1"
