"""The web console in a real browser, against a real broker."""

import re
from urllib.parse import quote, urlencode

import pytest
from harness import eventually, receive, texts
from letterbox import NAMESPACE as OWN_NAMESPACE
from letterbox import PREFIX, Box
from letterbox import TOPICS as OWN
from playwright.sync_api import expect
from roles import key_file, token
from traffic import NAMESPACE, TOPICS, backlog, create_subscription, numbered, publish, set_retention, set_ttl

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;#?%41"


def visit(page, broker, topic=None, **more):
    page.goto(f"{broker.admin_url}/#{urlencode({'topic': PREFIX + topic, **more}) if topic else ''}")


def section(page, title):
    return page.get_by_role("region", name=title, exact=True)


def rows(page, title):
    return section(page, title).locator("tbody tr")


def press(within, label):
    within.get_by_role("button", name=label, exact=True).click()


def confirm(page, label):
    press(page.get_by_role("dialog"), label)
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_the_overview_follows_traffic(page, broker, client):
    visit(page, broker)
    expect(section(page, "Topics")).to_contain_text("No topics yet")
    create_subscription(broker, "orders")

    def draws_traffic():
        publish(client, "orders", numbered(range(50), 1000))
        publish(client, "clicks", numbered(range(50)))
        return len(section(page, "Commit latency").locator("path.series-1").get_attribute("d").split("L")) > 3

    eventually(draws_traffic, 30)
    expect(section(page, "Messages")).to_contain_text(re.compile(r"in [1-9]"))
    expect(section(page, "Commit latency")).to_contain_text(re.compile(r"p99 [\d.]+ ms"))
    expect(rows(page, "Topics").first).to_contain_text(f"{backlog(broker, 'orders'):,}")


def test_ten_thousand_topics_are_searched_sorted_and_paged_by_the_broker(page, broker):
    for name in ("a", "b"):
        broker.call("PUT", f"{TOPICS}/{name}/partitions", 5000)
    create_subscription(broker, "b-partition-4321")
    broker.cli("produce", "b-partition-4321", "-m", "x")
    visit(page, broker)
    expect(section(page, "Topics")).to_contain_text("1–25 of 10,000")
    expect(rows(page, "Topics").first).to_contain_text("b-partition-4321")
    press(page, "Topic")
    expect(rows(page, "Topics").first).to_contain_text("a-partition-0")
    press(page, "Next")
    expect(section(page, "Topics")).to_contain_text("26–50 of 10,000")
    assert page.locator("*").count() < 1000
    page.get_by_label("Search topics").fill("A-partition-499")
    expect(rows(page, "Topics")).to_have_count(11)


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


def test_nothing_is_destroyed_unasked(page, broker):
    create_subscription(broker, "t")
    broker.cli("produce", "t", "-m", "x", "-n", 3)
    visit(page, broker, "t")
    for label in ("Clear backlog", "Delete"):
        press(page, label)
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_have_count(0)
    assert backlog(broker, "t") == 3
    press(page, "Clear backlog")
    confirm(page, "Clear backlog")
    assert backlog(broker, "t") == 0
    press(page, "Delete")
    confirm(page, "Delete")
    assert broker.stats("t")["subscriptions"] == {}


def test_policies_show_their_level_and_are_edited_there(page, broker):
    create_subscription(broker, "t")
    set_ttl(broker, 3600)
    visit(page, broker, "t")
    ttl, dialog = rows(page, "Policies").filter(has_text="TTL"), page.get_by_role("dialog")
    expect(ttl.locator("td")).to_contain_text(["TTL", "1 h", "namespace"])
    press(ttl, "Edit")
    expect(dialog.get_by_label("Set on the")).to_have_value("topic")
    dialog.get_by_label("Seconds").fill("-5")
    press(dialog, "Save")
    expect(dialog).to_contain_text("cannot be negative")
    dialog.get_by_label("Seconds").fill("90")
    confirm(page, "Save")
    expect(ttl.locator("td")).to_contain_text(["TTL", "90 s", "topic"])
    assert [broker.call("GET", f"{level}/messageTTL") for level in (NAMESPACE, f"{TOPICS}/t")] == [3600, 90]
    press(ttl, "Remove")
    confirm(page, "Remove")
    expect(ttl.locator("td")).to_contain_text(["TTL", "1 h", "namespace"])


@pytest.mark.parametrize("level", ["namespace", "topic"])
def test_every_policy_can_be_saved(page, broker, level):
    create_subscription(broker, "t")
    visit(page, broker, "t")
    expect(rows(page, "Policies")).to_have_count(9)
    for row in rows(page, "Policies").all():
        expect(row.locator(".level")).to_have_text("broker")
        press(row, "Edit")
        page.get_by_label("Set on the").select_option(level)
        confirm(page, "Save")
        expect(row.locator(".level")).to_have_text(level)


def test_dead_letters_are_read_replayed_and_discarded(page, broker):
    backoff = {"minMs": 1, "maxMs": 2, "multiplier": 2.0}
    broker.call("PUT", f"{OWN_NAMESPACE}/dead-letter-policy", {"maxRedeliverCount": 0, "backoff": backoff})
    box = Box(broker)
    box.bury(*(f"order {number}" for number in range(30)))
    visit(page, broker, box.dlq)
    rows(page, "What holds its bytes").get_by_role("link").click()
    letters = rows(page, "Dead letters")
    expect(section(page, "Dead letters")).to_contain_text("1–25 of 30")
    press(letters.nth(1), "Read")
    expect(page.get_by_role("dialog").locator("pre")).to_have_text("order 1")
    confirm(page, "Close")
    press(letters.nth(1), "Replay")
    expect(page.get_by_role("status")).to_have_text("Replayed 1 dead letter.")
    assert texts(receive(box.subscribe(), 1)) == ["order 1"]
    press(letters.first, "Discard")
    assert box.total == 29
    confirm(page, "Discard")
    expect(letters.first).to_contain_text("order 2")
    press(page, "Replay all")
    confirm(page, "Replay all")
    assert (box.total, box.stats["totalMsgReplayed"]) == (0, 29)

    press(page, "Edit")
    page.get_by_label("Set on the").select_option("subscription")
    page.get_by_label("Redeliveries", exact=True).fill("7")
    confirm(page, "Save")
    policy = broker.call("GET", f"{box.path}/dead-letter-policy")
    assert (policy["maxRedeliverCount"], policy["backoff"]) == (7, backoff)


def test_scheduled_messages_are_moved_and_cancelled(page, broker):
    create_subscription(broker, "t")
    for key, when in [("a", "2100-01-01T00:00:00Z"), ("b", "2101-01-01T00:00:00Z"), ("c", 2**63 - 1)]:
        broker.cli("produce", "t", "-m", "x", "-k", key, "--deliver-at", when)
    visit(page, broker, "t")
    messages = rows(page, "Scheduled messages")
    expect(messages).to_contain_text(["2100-01-01 00:00:00", "2101-01-01", "after the year 9999"])
    press(messages.first, "Move")
    page.get_by_label("Deliver at").fill("2102-03-04T05:06:07")
    confirm(page, "Move")
    expect(messages).to_contain_text(["2101-01-01", "2102-03-04 05:06:07", "9999"])
    press(messages.first, "Cancel")
    confirm(page, "Cancel")
    assert [message["key"] for message in broker.call("GET", f"{OWN}/t/scheduled")["messages"]] == ["a", "c"]
    press(page, "Cancel all")
    confirm(page, "Cancel all")
    expect(section(page, "Scheduled messages")).to_contain_text("None.")


def test_markup_in_names_and_payloads_stays_text(page, broker):
    path = f"{OWN}/{quote(MARKUP)}/subscriptions/{quote(MARKUP)}"
    create_subscription(broker, quote(MARKUP), quote(MARKUP))
    broker.call("PUT", f"{path}/dead-letter-policy", {"maxRedeliverCount": 0})
    broker.cli("produce", MARKUP, "-m", MARKUP, "-k", MARKUP, "-p", f"note={MARKUP}")
    broker.cli("consume", MARKUP, "-s", MARKUP, "-t", "Shared", "--nack")
    broker.cli("produce", MARKUP, "-m", "x", "-k", MARKUP, "--deliver-after", "1h")
    visit(page, broker)
    page.get_by_role("link", name=f"public/default/{MARKUP}", exact=True).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(rows(page, "Scheduled messages")).to_contain_text([MARKUP])
    assert page.locator("main img").count() == 0
    rows(page, "Subscriptions").get_by_role("link", name=MARKUP).click()
    press(page, "Read")
    expect(page.get_by_role("dialog").locator("pre")).to_have_text(MARKUP)
    expect(page.get_by_role("dialog").locator("tr", has_text="note")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 1


def test_it_asks_for_a_token(page, start_broker, tmp_path):
    broker = start_broker("--token-secret-key", key_file(tmp_path))
    visit(page, broker)
    page.get_by_label("Token", exact=True).fill(token("admin", secret=b"another"))
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("not signed with this broker's key")
    page.get_by_label("Token", exact=True).fill(token("admin"))
    press(page, "Sign in")
    expect(section(page, "Topics")).to_contain_text("No topics yet")
    page.reload()
    expect(section(page, "Topics")).to_contain_text("No topics yet")
    press(page, "Forget token")
    expect(page.get_by_label("Token", exact=True)).to_be_visible()


def test_it_says_when_the_broker_is_gone_and_goes_on_when_it_is_back(page, broker):
    visit(page, broker, "t")
    expect(page.get_by_role("alert")).to_contain_text("not found")
    create_subscription(broker, "t")
    broker.kill()
    expect(page.get_by_role("alert")).to_contain_text("Is it running?")
    broker.start()
    expect(rows(page, "Subscriptions")).to_have_count(1)
    expect(page.locator("#trouble")).to_be_empty()


def test_a_name_that_only_looks_like_a_partition_has_its_own_dead_letters(page, broker):
    Box(broker, maxRedeliverCount=0).bury("of the other topic")
    Box(broker, "orders-partition-01")
    visit(page, broker, "orders-partition-01", subscription="billing")
    expect(section(page, "Dead letters")).to_contain_text("None.")
