"""Runs the manual's examples as typed, each page in order against a broker of its own.

In a `console` block, a line that starts with `$ ` is a command, and the lines below it are its output, if shown.
There, `...` stands for any lines, and ids and times may differ. In an `sh` block every line is a command. Only the
commands that talk to a running broker are run. A `python` block is a program.
"""

import re
import subprocess
import sys

import pytest
from harness import ROOT

PAGES = [*(path.name for path in ROOT.glob("README.md")), "docs/dead-letters.md", "docs/delayed-delivery.md"]
TALKS_TO_BROKER = re.compile(r"ebbline (?!serve|dump|tokens)|curl ")
VARYING = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z|\d+:\d+")


def normal_lines(text):
    return [" ".join(VARYING.sub("*", line).split()) for line in text.strip().splitlines()]


def matches(shown, output):
    pattern = "".join(r"(.*\n)*" if line == "..." else re.escape(line) + "\n" for line in normal_lines(shown))
    return re.fullmatch(pattern, "".join(line + "\n" for line in normal_lines(output)))


def examples(page):
    """Each example as the arguments of a process, and the output shown for it."""
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S):
        if language == "python":
            yield [sys.executable, "-c", block], ""
        elif language in ("console", "sh"):
            for step in re.split(r"^\$ " if language == "console" else r"(?<!\\\n)^", block, flags=re.M):
                if TALKS_TO_BROKER.match(step):
                    command, shown = re.split(r"(?<!\\)\n", step, maxsplit=1)
                    yield ["bash", "-c", command], shown


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_work_as_typed(start_broker, tmp_path, page):
    broker, steps = start_broker("--reclaim-grace", "60s"), list(examples(page))
    assert steps
    for (*program, text), shown in steps:
        for usual, actual in ((6650, broker.port), (8080, broker.http_port)):
            text = re.sub(rf"(localhost|127\.0\.0\.1):{usual}\b", f"127.0.0.1:{actual}", text)
        result = subprocess.run(
            [*program, text],
            env={**broker.environment, "no_proxy": "127.0.0.1"},
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=30,
        )
        assert result.returncode == 0, f"{text}\n{result.stdout}"
        assert not shown or matches(shown, result.stdout), f"{text}\n{result.stdout}"
