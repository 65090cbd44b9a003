"""Runs the manual's examples as typed, each page in order against a broker of its own.

In a `console` block, a line that starts with `$ ` is a command, and the lines below it are its output, if shown.
There, `...` stands for any lines, and ids, sizes and times may differ. In an `sh` block every line is a command. A
`python` block is a program, and a `toml` block a configuration file. What needs a build, a broker with other flags or
the whole machine is in a `text` block, and is not run.
"""

import re
import subprocess
import sys

import pytest
from harness import ROOT

PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
VARYING = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z|\d+:\d+|[\d.]+ [KM]iB")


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
        elif language == "toml":
            yield ["bash", "-c", f"ebbline serve --check --config /dev/stdin <<'END'\n{block}END"], ""
        elif language in ("console", "sh"):
            for step in re.split(r"^\$ " if language == "console" else r"(?<!\\\n)^", block, flags=re.M):
                if step.strip():
                    command, shown = re.split(r"(?<!\\)\n", step, maxsplit=1)
                    yield ["bash", "-c", command], shown


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))])
def test_the_examples_work_as_typed(start_broker, page):
    broker = start_broker("--reclaim-grace", "60s")
    for (*program, text), shown in examples(page):
        for usual, actual in ((6650, broker.port), (8080, broker.http_port)):
            text = re.sub(rf"(localhost|127\.0\.0\.1):{usual}\b", f"127.0.0.1:{actual}", text)
        result = subprocess.run(
            [*program, text],
            env={**broker.environment, "no_proxy": "127.0.0.1"},
            cwd=broker.data_dir.parent,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=30,
        )
        assert result.returncode == 0, f"{text}\n{result.stdout}"
        assert not shown or matches(shown, result.stdout), f"{text}\n{result.stdout}"
