import pytest

from provision.agent import dkms
from tests.support.nodes import CHECKOUT

LOG = CHECKOUT.parent / "shared/captures/dkms/550-open-on-6.12.117-make.log"


@pytest.mark.skipif(not LOG.exists(), reason="the real captures aren't beside the checkout")
def test_a_real_log_gives_the_compiler_s_error_and_none_of_its_command_lines():
    said = dkms.explain(LOG.read_text(), "/var/lib/dkms/nvidia-current-open/550.163.01/build")
    assert "\n  nvidia/nv-pci.c:237:9: error: too few arguments to function" in said
    assert "-Werror" not in said
