"""The forms that set policies."""

import pytest
from browsing import confirm, dialog, press, rows, visit
from harness import eventually
from letterbox import TOPICS as OWN
from letterbox import Box
from playwright.sync_api import expect
from traffic import NAMESPACE, TOPICS, backlog, create_subscription, numbered, publish, set_ttl


def edit(page, title):
    press(rows(page, "Policies").filter(has=page.get_by_role("cell", name=title, exact=True)), "Edit")


def fill(page, label, text):
    dialog(page).get_by_label(label, exact=True).fill(text)


def test_units_are_those_of_the_command_line_and_survive_a_change_of_level(page, broker):
    create_subscription(broker, "t")
    visit(page, broker, "t")
    edit(page, "TTL")
    fill(page, "Messages expire after", "7d")
    page.get_by_label("Set on the").select_option("namespace")
    expect(dialog(page)).to_contain_text("TTL on the namespace public/default will be: 7 days.")
    confirm(page, "Save")
    assert broker.call("GET", f"{NAMESPACE}/messageTTL") == 7 * 86400
    edit(page, "Backlog quota, by size")
    fill(page, "Size", " 2g ")
    confirm(page, "Save")
    assert broker.call("GET", f"{TOPICS}/t/backlogQuotaMap")["destination_storage"]["limitSize"] == 2 << 30


def test_a_bad_value_is_refused_in_the_forms_own_words(page, broker):
    create_subscription(broker, "t")
    visit(page, broker, "t")
    for title, label, text, words in [
        ("Backlog quota, by size", "Size", "-500", "Size cannot be negative"),
        ("Backlog quota, by size", "Size", "2 gigs", "type a size such as"),
        ("TTL", "Messages expire after", "2592000000", "at most about 68 years, and 2592000000 means about 82 years"),
        ("TTL", "Messages expire after", "1,5h", "type a time such as"),
        ("Retention", "Size", "500", "500 means 500 B. Type at least 1 MiB"),
        ("Dead letters", "Redeliveries", "", "type a whole number"),
    ]:
        edit(page, title)
        fill(page, label, text)
        press(dialog(page), "Save")
        expect(dialog(page).get_by_role("alert")).to_contain_text(words)
        confirm(page, "Back")
    assert {each["level"] for each in broker.call("GET", f"{OWN}/t/policies").values()} == {"broker"}


def test_a_loss_is_counted_before_it_happens(page, broker, client):
    create_subscription(broker, "t")
    publish(client, "t", numbered(range(3)))
    eventually(lambda: broker.stats("t")["oldestBacklogMessageAgeSeconds"] >= 2)
    broker.call("POST", f"{TOPICS}/t/messageTTL?messageTTL=3600")
    set_ttl(broker, 1)
    visit(page, broker, "t")
    ttl = rows(page, "Policies").filter(has_text="TTL")
    expect(ttl.locator("td")).to_contain_text(["TTL", "1 hour", "topic"])
    press(ttl, "Remove")
    expect(dialog(page)).to_contain_text("3 unacknowledged messages in t will be dropped at once")
    confirm(page, "Back")
    edit(page, "TTL")
    fill(page, "Messages expire after", "1")
    page.keyboard.press("Enter")
    expect(dialog(page).get_by_role("alert")).to_contain_text("With “1 second”, 3 unacknowledged messages in t will be")
    assert backlog(broker, "t") == 3
    confirm(page, "Save anyway")
    assert backlog(broker, "t") == 0
    press(ttl, "Remove")
    confirm(page, "Remove")
    expect(ttl.locator("td")).to_contain_text(["TTL", "1 second", "namespace"])


def test_ending_the_wait_of_exclusive_subscriptions_is_warned_of(page, broker):
    create_subscription(broker, "t")
    broker.call("PUT", "/ebbline/v1/topics/public/default/t/delay-policy", {"allSubscriptionTypes": True})
    visit(page, broker, "t")
    press(rows(page, "Policies").filter(has_text="Delays on Exclusive"), "Remove")
    expect(dialog(page)).to_contain_text("will get their scheduled messages at once")


@pytest.mark.parametrize(("level", "count"), [("namespace", 29), ("topic", 26), ("partition", 26)])
def test_every_policy_can_be_saved_as_it_is_shown(page, broker, level, count):
    broker.call("PUT", f"{TOPICS}/t/partitions", 2)
    visit(page, broker, "t-partition-1")
    if level == "namespace":
        page.get_by_role("link", name="public/default", exact=True).click()
        expect(page.locator("h1")).to_have_text("public/default")
    page.get_by_role("button", name="Show all").click()
    expect(page.get_by_role("button", name="Show fewer")).to_be_visible()
    saved = 0
    for row in rows(page, "Policies").all():
        title, before = row.locator("td").all_text_contents()[:2]
        press(row, "Edit")
        if level not in page.get_by_label("Set on the").inner_text():
            expect(dialog(page)).to_contain_text("on the namespace")
            confirm(page, "Back")
            continue
        page.get_by_label("Set on the").select_option(level)
        if title == "Dead letters":
            fill(page, "Redeliveries", "5")
        confirm(page, "Save")
        saved += 1
        expect(row.locator(".level")).to_have_text(level)
        assert before == "none" or row.locator("td").nth(1).text_content() == before, title
    assert saved == count


def test_a_subscriptions_own_policy_has_every_field_and_a_wrong_topic_is_refused(page, broker):
    box = Box(broker, partitions=2)
    visit(page, broker, "orders", subscription="billing")
    edit(page, "Dead letters")
    typed = {"Redeliveries": "7", "First back-off": "2s", "Longest back-off": "5m", "Back-off multiplier": "1.5"}
    typed |= {"Acknowledgement timeout": "30s", "Replay after": "1h", "Automatic replays of one message": "4"}
    for label, text in {**typed, "Topic": "public/defualt/dlq"}.items():
        fill(page, label, text)
    press(dialog(page), "Save")
    expect(dialog(page).get_by_role("alert")).to_contain_text("no such namespace")
    fill(page, "Topic", "dlq")
    confirm(page, "Save")
    assert broker.call("GET", f"{box.path}/dead-letter-policy") == {
        "maxRedeliverCount": 7,
        "enabled": True,
        "topic": "dlq",
        "ackTimeoutMs": 30_000,
        "backoff": {"minMs": 2000, "maxMs": 300_000, "multiplier": 1.5},
        "expiredToDeadLetter": False,
        "replayAfterMs": 3_600_000,
        "maxReplays": 4,
    }
    edit(page, "Dispatch rate of a subscription")
    fill(page, "Messages", "10")
    confirm(page, "Save")
    assert broker.call("GET", f"{TOPICS}/orders/billing/dispatchRate")["dispatchThrottlingRateInMsg"] == 10
