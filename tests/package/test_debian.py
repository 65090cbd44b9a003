"""The Debian package, unpacked outside the checkout and started as its unit says."""

import os
import re
import subprocess

import harness
import pytest
from traffic import assert_keeps_messages_across_a_crash


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, environment = tmp_path_factory.mktemp("root"), {**os.environ, "EBBLINE_BINARY": str(harness.BINARY)}
    package = subprocess.check_output([harness.ROOT / "packaging/build-deb"], env=environment, text=True).strip()
    subprocess.run(["dpkg-deb", "--raw-extract", package, root], check=True)
    return root


def test_the_command_of_the_unit_serves_a_client(root, start_broker, monkeypatch):
    unit = (root / "lib/systemd/system/ebbline.service").read_text()
    program, verb, flag, config = re.search(r"^ExecStart=(.*)", unit, re.M)[1].split()
    assert verb == "serve"
    assert config in (root / "DEBIAN/conffiles").read_text().split()
    monkeypatch.setattr(harness, "BINARY", root / program[1:])
    assert_keeps_messages_across_a_crash(start_broker(flag, root / config[1:]))


def test_every_commented_setting_is_valid(root, tmp_path):
    text, count = re.subn(r"^#(?=\S+ = )", "", (root / "etc/ebbline/ebbline.toml").read_text(), flags=re.M)
    (tmp_path / "all.toml").write_text(text)
    check = [root / "usr/bin/ebbline", "serve", "--check", "--config", tmp_path / "all.toml"]
    assert count > 10
    assert '"dataDir": "/var/lib/ebbline"' in subprocess.check_output(check, text=True)


def test_bash_completes_a_command(root):
    script = f"source {root}/usr/share/bash-completion/completions/ebbline; COMP_WORDS=(ebbline sch) COMP_CWORD=1"
    completed = subprocess.check_output(["bash", "-c", script + "; _ebbline ebbline sch ebbline; echo $COMPREPLY"])
    assert completed == b"scheduled\n"
