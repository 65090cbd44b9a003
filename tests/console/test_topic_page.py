"""The pages of a topic and of a subscription: why it does not drain, and what can be done about it."""

import re
from datetime import timedelta

import pytest
from browsing import confirm, dialog, press, rows, section, visit
from letterbox import Box, payloads
from playwright.sync_api import expect
from raw_client import RawClient
from raw_transactions import Transaction
from traffic import KIB, TOPICS, backlog, numbered, publish, set_quota, set_retention, subscribe


def test_the_bar_splits_a_topic_by_what_holds_it(page, broker, client):
    set_retention(broker, -1, -1)
    publish(client, "orders", numbered(range(300), 1000))
    broker.call("PUT", f"{TOPICS}/orders/subscription/billing")
    publish(client, "orders", numbered(range(100), 1000))
    broker.cli("produce", "orders", "-m", "x" * 10_000, "-n", 3, "-k", "order-7", "--deliver-after", "1h")
    visit(page, broker)
    page.get_by_role("link", name="public/default/orders").click()
    holders = rows(page, "What holds its bytes")
    expect(holders).to_contain_text(["set-retention", "clear-backlog", "scheduled cancel"])
    widths = [part.bounding_box()["width"] for part in page.locator(".bar > *").all()]
    assert widths[0] / widths[1] == pytest.approx(3, rel=0.05)


def test_each_remedy_is_a_button_that_frees_the_bytes(page, start_broker):
    broker = start_broker("--reclaim-grace", "10m")
    box, raw = Box(broker, partitions=2), RawClient(broker)
    box.send("a", "b", "c")
    raw.create_producer("orders-partition-0")
    transaction = Transaction(raw)
    transaction.add_topic("orders-partition-0")
    transaction.send("open")
    visit(page, broker, "orders")
    for label in ("Abort", "Clear backlog", "Free now"):
        press(section(page, "What holds its bytes"), label)
        confirm(page, label)
    expect(section(page, "What holds its bytes")).to_contain_text("Nothing.")


def test_nothing_is_destroyed_unasked(page, broker):
    Box(broker).send("a")
    visit(page, broker, "orders")
    for label in ("Clear backlog", "Delete"):
        section(page, "Subscriptions").get_by_role("button", name=label).press("Enter")
        expect(dialog(page).get_by_role("button", name="Back", exact=True)).to_be_focused()
        page.keyboard.press("Enter")
        expect(dialog(page)).to_have_count(0)
    assert backlog(broker, "orders", "billing") == 1


def test_clearing_says_what_goes_on_which_partitions_and_takes_only_that(page, broker, client):
    box = Box(broker, partitions=3)
    for index in range(3):
        publish(client, f"orders-partition-{index}", numbered(range(2)))
    box.send("later", deliver_after=timedelta(hours=1))
    visit(page, broker, "orders-partition-1")
    press(section(page, "Subscriptions"), "Clear backlog")
    expect(dialog(page)).to_contain_text("on the partition orders-partition-1 only")
    confirm(page, "Back")
    page.get_by_role("link", name="orders", exact=True).click()
    expect(page.locator("h1")).to_have_text("orders")
    press(section(page, "Subscriptions"), "Clear backlog")
    expect(dialog(page)).to_contain_text(
        "skip 7 messages, on all 3 partitions of orders.That includes 1 scheduled message"
    )
    box.send("meanwhile")
    confirm(page, "Clear backlog")
    assert payloads(broker.call("GET", f"{box.path}/backlog")["messages"]) == ["meanwhile"]
    press(page, "Delete")
    confirm(page, "Delete")
    assert broker.call("GET", f"{TOPICS}/orders/subscriptions") == []


def test_a_subscription_says_who_holds_what_and_why_it_does_not_drain(page, broker, traffic):
    box = Box(broker, partitions=2)
    broker.call("POST", f"{TOPICS}/orders/maxUnackedMessagesOnConsumer", 2)
    box.send(*(f"order {number}" for number in range(30)), partition_key="one")
    box.subscribe(consumer_name="slow")
    visit(page, broker, "orders")
    expect(rows(page, "Subscriptions")).to_contain_text(["at its limit of 2 unacknowledged messages"])
    page.get_by_role("link", name="billing").click()
    expect(section(page, "What blocks delivery")).to_contain_text(
        re.compile(r'"slow" at 127.0.0.1:\d+ .*Still unsent: 28')
    )
    expect(rows(page, "Consumers").locator("td")).to_contain_text(["slow", "127.0.0.1:", "2"])
    press(section(page, "Waiting messages"), "Next")
    expect(section(page, "Waiting messages")).to_contain_text("5 shown, of 30 in all")
    press(rows(page, "Waiting messages").last, "Read")
    expect(dialog(page).locator("pre")).to_have_text("order 29")
    confirm(page, "Close")


def test_a_topic_shows_the_producers_that_a_quota_holds(page, broker):
    box = Box(broker)
    set_quota(broker, "producer_request_hold", size=KIB)
    producer = box.producer(producer_name="eager", send_timeout_millis=0)
    for _ in range(3):
        producer.send_async(bytes(KIB), None)
    visit(page, broker, "orders")
    expect(section(page, "Producers")).to_contain_text("Sends wait for their receipts: backlog quota exceeded")
    expect(rows(page, "Producers").locator("td")).to_contain_text(["eager", "127.0.0.1:", "/s", "2"])


def test_a_topic_that_stores_nothing_has_a_page_too(page, broker, client):
    _consumer = subscribe(client, "non-persistent://public/default/t", consumer_name="listener")
    visit(page, broker)
    page.get_by_role("link", name="non-persistent://public/default/t").click()
    rows(page, "Subscriptions").get_by_role("link").click()
    expect(rows(page, "Consumers")).to_contain_text(["listener"])
    expect(page.locator("#trouble")).to_be_empty()
