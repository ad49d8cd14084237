"""A stand-in for systemctl. A unit is active while a file of its name lies in the root.

It knows few verbs and options, and refuses any other in the words of systemd 252.
"""

import os
import socket
import subprocess
import sys
from pathlib import Path

root = Path(__file__).parents[1]
for option in (word for word in sys.argv[1:] if word.startswith("-")):
    if option.partition("=")[0] not in ("--", "--no-block", "--property"):
        sys.exit(f"systemctl: unrecognized option '{option}'")
verb, *units = (word for word in sys.argv[1:] if not word.startswith("-"))
if verb not in ("is-system-running", "show", "start", "stop"):
    sys.exit(f"Unknown command verb {verb}.")
if verb in ("start", "stop") and not units:
    sys.exit("Too few arguments.")
if verb == "is-system-running":
    is_stopping = (root / "shutting-down").exists()
    print("stopping" if is_stopping else "running")
    sys.exit(is_stopping)
for unit in units:
    if verb == "show":
        for path in root.glob(unit):
            print(f"Id={path.name}\nActiveState=active\n")
    elif verb == "stop":
        if not (root / unit).exists():
            print(f"Failed to stop {unit}: Unit {unit} not loaded.", file=sys.stderr)
            sys.exit(5)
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
