import re
from pathlib import Path

from provision.agent import resources


def test_every_kind_is_found_in_its_file():
    for file in Path(resources.__file__).parent.glob("*.py"):
        for kind in re.findall(r'(?m)^    kind = "(.*)"', file.read_text()):
            assert resources.kind_of(f"{kind}:x")[0].__module__.endswith(f".{file.stem}")
            assert file.stem == resources._FILES.get(kind, kind.replace("-", "_"))
