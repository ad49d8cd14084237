import sys

from tests.support.nodes import CHECKOUT

sys.path.append(str(CHECKOUT / "scripts"))
