"""What a container withholds: the broker says which I/O path it took, and keeps its promises on it."""

import errno
import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import BINARY, eventually
from traffic import assert_keeps_messages_across_a_crash

# The same on every architecture.
URING_SETUP, URING_REGISTER = 425, 427


@pytest.fixture(scope="module")
def without_uring(tmp_path_factory):
    """Gives a wrapper under which io_uring's system calls fail with an error."""
    program = tmp_path_factory.mktemp("seccomp") / "refuse_syscalls"
    subprocess.run(["cc", "-o", program, Path(__file__).with_name("refuse_syscalls.c")], check=True)
    return lambda error: [program, *map(str, [error, URING_SETUP, URING_REGISTER])]


def io_path(broker):
    return re.search(r"data in \S+ through (.*)", broker.log)[1].split(", ", 1)


def writes_its_log_synchronously(broker):
    """Whether a segment is open so that a write returns only once it is on stable storage."""
    for link in Path(f"/proc/{broker.process.pid}/fd").iterdir():
        try:
            target, info = link.readlink(), (link.parents[1] / "fdinfo" / link.name).read_text()
        except FileNotFoundError:
            continue
        if target.suffix == ".seg" and int(re.search(r"flags:\s+(\d+)", info)[1], 8) & os.O_DSYNC:
            return True
    return False


@pytest.mark.parametrize("error", [errno.EPERM, errno.ENOSYS], ids=errno.errorcode.get)
def test_where_io_uring_is_refused_it_uses_threads_and_writes_the_same_way(broker, start_broker, without_uring, error):
    confined = start_broker(wrapper=without_uring(error))
    assert f"io_uring is refused here ({os.strerror(error)}" in confined.log
    assert io_path(confined) == ["threads", io_path(broker)[1]]
    eventually(lambda: writes_its_log_synchronously(confined) and writes_its_log_synchronously(broker))
    assert_keeps_messages_across_a_crash(confined)


def test_the_offline_commands_work_where_io_uring_is_refused(broker, without_uring, tmp_path):
    broker.cli("admin", "subscriptions", "create", "t", "s")
    broker.cli("produce", "t", "-m", "x")
    broker.cli("backup", tmp_path / "backup")
    for command, said in [
        ("restore backup copy", "Restored"),
        ("dump copy --verify", "/t"),
        ("repair copy", "Nothing"),
    ]:
        confined = [*without_uring(errno.EPERM), BINARY, *command.split()]
        assert said in subprocess.run(confined, cwd=tmp_path, check=True, capture_output=True, text=True).stdout


def test_with_no_lockable_memory_it_says_which_path_it_took(start_broker):
    # In a user namespace, not even root is exempt from the limit.
    broker = start_broker(wrapper=["unshare", "--map-root-user", "prlimit", "--memlock=0"])
    assert io_path(broker)[0] == ("threads" if "io_uring is refused" in broker.log else "io_uring")
    eventually(lambda: writes_its_log_synchronously(broker))
    assert_keeps_messages_across_a_crash(broker)
