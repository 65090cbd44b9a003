import os
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright
from traffic import TOPICS, subscribe

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@pytest.fixture(scope="session")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "these tests need chromium on the PATH, or its path in CHROMIUM"
    expect.set_options(timeout=15_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser, request):
    """Fails its test on a script error, an alert, or a request to anywhere but the broker.

    With SCREENSHOTS naming a directory, each test leaves there how its page ended.
    """
    page, wrong = browser.new_page(viewport={"width": 1280, "height": 800}, timezone_id="UTC"), []
    page.on("pageerror", wrong.append)
    page.on("dialog", wrong.append)
    page.on("console", lambda line: "Content Security Policy" in line.text and wrong.append(line.text))
    page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or wrong.append(sent.url))
    yield page
    if directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{directory}/{request.node.name}.png", full_page=True)
    page.close()
    assert wrong == []


@pytest.fixture
def traffic(broker):
    """Keeps messages flowing through the subscription `live` of the partitioned topic `clicks`."""
    broker.call("PUT", f"{TOPICS}/clicks/partitions", 3)
    is_over, client = threading.Event(), broker.client()
    consumer = subscribe(client, "clicks", "live", consumer_name="worker")
    producer = client.create_producer("clicks", producer_name="website")

    def flow():
        while not is_over.wait(0.02):
            producer.send(b"x" * 500)
            consumer.acknowledge(consumer.receive(15_000))

    thread = threading.Thread(target=flow)
    thread.start()
    yield
    is_over.set()
    thread.join()
