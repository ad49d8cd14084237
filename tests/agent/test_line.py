import json
import os
import subprocess

import pytest

from provision.agent.resources import file
from provision.agent.resources.line import Line
from provision.agent.resources.ownership import changed_mode

TEXT = "[a]\nx = 1\n#y = 2\nx = 3\n"


@pytest.mark.skipif(os.geteuid(), reason="it sets owners")
@pytest.mark.parametrize(
    ("options", "edited"),
    [
        ({"line": "z"}, f"{TEXT}z\n"),
        ({"line": "y = 9", "pattern": "^#?y"}, "[a]\nx = 1\ny = 9\nx = 3\n"),
        ({"line": "z", "after": r"^\["}, "[a]\nz\nx = 1\n#y = 2\nx = 3\n"),
        ({"line": None, "pattern": "^x", "present": False}, "[a]\n#y = 2\n"),
    ],
)
def test_withdrawing_a_line_keeps_what_others_wrote_since(tmp_path, monkeypatch, options, edited):
    monkeypatch.setattr(file, "back_up", lambda path: None)
    path = tmp_path / "conf"
    path.write_text(TEXT)
    line = Line(str(path), **options)
    before = json.loads(json.dumps(line.before()))
    line.fix()
    assert path.read_text() == edited
    assert line.expected() == line.probe()
    path.write_text(f"{edited}theirs\n")
    Line.restore(line.key.partition(":")[2], before)
    assert path.read_text() == f"{TEXT}theirs\n"


@pytest.mark.parametrize(
    "symbols", ["u=rw,g=r,o=", "a+X", "go-w", "+w", "u+s,o+t", "ug=rx+w", "=r"]
)
@pytest.mark.parametrize("mode", [0o644, 0o711, 0o4777])
def test_symbolic_modes_are_chmods(tmp_path, symbols, mode):
    path = tmp_path / "file"
    path.touch()
    path.chmod(mode)
    subprocess.run(["chmod", symbols, path], umask=0o022, check=True)
    assert changed_mode(mode, symbols) == path.stat().st_mode & 0o7777
