import contextlib
import os
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from provision.agent import systemd
from provision.agent.login import sshd_config
from provision.agent.process import StepError, output, run
from provision.agent.resources.resource import TRIGGERS, Resource, State
from provision.nodelib import files

# Ubuntu's, which turns sshd's Port into the socket's at each daemon-reload.
SOCKET_GENERATOR = "/usr/lib/systemd/system-generators/sshd-socket-generator"


@dataclass(frozen=True)
class Sshd(Resource):
    """sshd, restarted when its files change, with these values in effect and `port` served.

    A value of "no" holds under every Match block, except for `password_users`.
    """

    effective: Mapping[str, str]
    port: int | None = None
    restart_on: Sequence[Resource] = field(default=(), metadata=TRIGGERS)
    password_users: Sequence[str] = ()

    kind = "sshd"
    triggers_on_undo = True

    def expected(self) -> State:
        return {**self.effective, **({f"port {self.port}": "served"} if self.port else {})}

    def probe(self) -> State:
        state: State = dict(self._loosest_values())
        listeners = ("ss", "--no-header", "--listening", "--tcp", f"sport = {self.port}")
        if self.port and output(*listeners):
            state[f"port {self.port}"] = "served"
        return state

    def fix(self) -> None:
        actual = self._loosest_values()
        if overridden := [
            name for name, value in self.effective.items() if actual.get(name) != value
        ]:
            details = "; ".join(f"{name} is {actual.get(name)}" for name in overridden)
            raise StepError(
                f"another setting of {', '.join(overridden)} wins over ours: {details}. "
                '/etc/ssh/sshd_config must start with "Include /etc/ssh/sshd_config.d/*.conf", '
                "and no file there may sort before ours."
            )
        self.run_handler()

    def _loosest_values(self) -> dict[str, str]:
        blocks = sshd_config.in_blocks(sshd_config.read())
        loopholes = sshd_config.loopholes(blocks, self.effective, self.password_users)
        return effective_config() | loopholes

    def handler_action(self) -> str | None:
        return "restart"

    def run_handler(self) -> None:
        """Restart sshd, which logins survive. Unlike a reload, it reports a port that is taken."""
        _make_runtime_folder()
        run("sshd", "-t")
        if not systemd.is_active("ssh.service"):
            _end_stray_listeners()
        systemd.forget_failures("ssh.service", "ssh.socket")
        if not socket_activated():
            systemd.control("restart", "ssh.service")
            return
        if Path(SOCKET_GENERATOR).exists():
            systemd.reload()
        systemd.control("stop", "ssh.service")
        systemd.control("restart", "ssh.socket")


def socket_activated() -> bool:
    socket = systemd.show("ssh.socket")
    return socket.get("ActiveState") == "active" or socket.get("UnitFileState") == "enabled"


def effective_config() -> dict[str, str]:
    """Return the settings outside Match blocks. A repeated name's values are joined."""
    _make_runtime_folder()
    config: dict[str, str] = {}
    # Given no port, it fails on a "Match LocalPort". A criterion that isn't given doesn't match.
    listing = output("sshd", "-T", "-C", "lport=65535")
    # Releases differ in which of the two synonyms they print.
    for line in listing.replace("without-password", "prohibit-password").splitlines():
        name, _, value = line.partition(" ")
        config[name] = f"{config[name]} {value}" if name in config else value
    return config


def _end_stray_listeners() -> None:
    """End each sshd that systemd has lost track of, as it can when "enable" adds an alias.

    It would keep the port from the new one, whose failure removes the /run/sshd that it needs.
    """
    strays = [int(process.name) for process in Path("/proc").glob("[0-9]*") if _listens(process)]
    if strays:
        # Until it has tried another, systemd may hold one as its main process, and crash with it.
        systemd.forget_failures("ssh.service")
        output("systemctl", "start", "ssh.service")
    for pid in strays:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def _listens(process: Path) -> bool:
    is_ours = "0::/system.slice/ssh.service" in files.read(process / "cgroup").split()
    return is_ours and "[listener]" in files.read(process / "cmdline")


def _make_runtime_folder() -> None:
    """Make /run/sshd, which even "sshd -t" needs and socket activation may not have made."""
    Path("/run/sshd").mkdir(0o755, exist_ok=True)
