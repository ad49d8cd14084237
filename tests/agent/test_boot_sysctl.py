import pytest

from provision.agent.process import StepError
from provision.agent.resources import boot_sysctl
from provision.agent.resources.boot_sysctl import BootSysctl
from provision.agent.resources.kernel_value import KernelValue
from provision.agent.resources.resource import NotKnownYet


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "sysctl.d").mkdir()
    monkeypatch.setattr(boot_sysctl, "FOLDERS", (str(tmp_path / "sysctl.d"),))
    return tmp_path / "sysctl.d"


def at_boot(file):
    return BootSysctl("vm.swappiness", "1", str(file)).probe()["at boot"]


def test_sysctl_conf_counts_only_where_the_boot_reads_it(folder):
    conf = folder.parent / "sysctl.conf"
    assert at_boot(conf) is None
    conf.touch()
    (folder / "99-sysctl.conf").symlink_to(conf)
    assert at_boot(conf) == "1"


def test_a_later_file_wins_and_one_without_the_suffix_is_not_read(folder):
    (folder / "70-theirs.conf").write_text("# vm.swappiness = 5\n-vm/swappiness = 60\n")
    assert at_boot(folder / "60-own.conf") == "60"
    assert at_boot(folder / "80-own.conf") == "1"
    assert at_boot(folder / "80-own") == "60"


@pytest.mark.parametrize("typed", ["vm/swapiness", "kernell/hostname"])
def test_a_mistyped_name_is_an_error_when_planning(typed):
    with pytest.raises(StepError, match=r'Did you mean "(vm.swappiness|kernel.hostname)"'):
        KernelValue(f"/proc/sys/{typed}", "1", required=True).probe()


def test_a_name_that_no_earlier_step_brought_is_an_error_at_its_turn():
    unknown = KernelValue("/proc/sys/vm/no_such_thing", "1", required=True)
    with pytest.raises(NotKnownYet):
        unknown.probe()
    with pytest.raises(StepError, match="no such sysctl"):
        unknown.fix()
