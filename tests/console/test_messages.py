"""Finding, reading and acting on dead letters and scheduled messages."""

import json
import re
from datetime import timedelta

import pytest
from browsing import confirm, dialog, press, rows, section, tile, visit
from harness import receive, texts
from letterbox import CHUNKED, Box, nack, payloads
from letterbox import TOPICS as OWN
from playwright.sync_api import expect
from traffic import (
    KIB,
    MIB,
)


@pytest.fixture
def box(broker):
    return Box(broker, partitions=2, maxRedeliverCount=0)


def bury(page, box, count):
    """Opens the page of `count` dead letters, and returns their keys in the order in which it lists them."""
    letters = box.bury(*(f"order {number}" for number in range(count)))
    visit(page, box.broker, "orders", subscription="billing")
    expect(rows(page, "Dead letters")).to_have_count(min(count, 25))
    return [letter["key"] for letter in letters]


def test_a_topic_links_to_its_dead_letters_after_a_restart(page, broker, box):
    box.bury("a", "b")
    broker.crash()
    visit(page, broker, "orders")
    expect(tile(page, "Dead letters")).to_have_text("2")
    page.get_by_role("link", name="2 dead letters of billing").click()
    expect(rows(page, "Dead letters")).to_have_count(2)


def test_a_double_click_replays_one_letter(page, box, traffic):
    keys = bury(page, box, 3)
    replay = rows(page, "Dead letters").first.get_by_role("button", name="Replay")
    replay.click()
    expect(rows(page, "Dead letters")).to_have_count(2)
    # The second click of a double click, now that the next row is under the pointer.
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.wait_for_event("response", lambda response: "/delivery" in response.url)
    assert [letter["key"] for letter in box.page()["messages"]] == keys[1:]


def test_the_keyboard_goes_on_from_a_row_that_has_gone(page, box):
    bury(page, box, 2)
    rows(page, "Dead letters").first.get_by_role("button", name="Replay").press("Enter")
    expect(section(page, "Dead letters")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.get_by_label("Search by exact key")).to_be_focused()


def test_letters_are_searched_and_several_are_acted_on_at_once(page, box, traffic):
    keys, letters = bury(page, box, 5), rows(page, "Dead letters")
    for index in (0, 2):
        letters.nth(index).get_by_role("checkbox").check()
    press(page, "Discard selected")
    expect(dialog(page)).to_contain_text("2 dead letters will be lost")
    confirm(page, "Discard")
    expect(letters).to_contain_text([keys[1], keys[3], keys[4]])
    page.get_by_label("Search by exact key").fill(keys[3])
    expect(letters).to_have_count(1)
    page.get_by_label("Select all shown").check()
    press(page, "Replay selected")
    expect(page.get_by_role("status")).to_have_text("Replayed 1 dead letter.")
    assert texts(receive(box.subscribe(), 1)) == [keys[3]] and box.total == 2


def test_discarding_all_spares_the_letters_that_came_meanwhile(page, box):
    bury(page, box, 3)
    press(page, "Discard all")
    expect(dialog(page)).to_contain_text("3 dead letters of billing on orders will be lost")
    box.bury("meanwhile")
    confirm(page, "Discard all")
    assert payloads(box.page()["messages"]) == ["meanwhile"]


def test_pages_stay_right_while_rows_go(page, box):
    keys, letters = bury(page, box, 40), section(page, "Dead letters")
    press(letters, "Next")
    expect(letters).to_contain_text("15 shown, of 40 in all")
    box.discard(key=keys[0])
    expect(letters).to_contain_text("15 shown, of 39 in all")
    box.discard(ids=[letter["id"] for letter in box.page()["messages"][24:]])
    expect(letters).to_contain_text("24 shown, of 24 in all")


def test_every_large_letter_can_be_reached(page, broker, box):
    box.send(*("x" * 2 * MIB for _ in range(10)))
    nack(box.subscribe(), 10)
    visit(page, broker, "orders", subscription="billing")
    expect(section(page, "Dead letters")).to_contain_text("8 shown, of 10 in all")
    press(section(page, "Dead letters"), "Next")
    expect(section(page, "Dead letters")).to_contain_text("2 shown, of 10 in all")


def test_a_letter_is_read_whole_as_text_json_or_hex(page, broker, box):
    document = '{"id":12345678901234567890,"pad":"' + "x" * 100 * KIB + '"}'
    box.send(document, partition_key="real", properties={"key": "a property"})
    box.producer(chunking_enabled=True).send(CHUNKED, partition_key="binary")
    nack(box.subscribe(), 2)
    visit(page, broker, "orders", subscription="billing")
    press(rows(page, "Dead letters").filter(has_text="real"), "Read")
    expect(dialog(page).locator("pre")).to_have_text(document)
    expect(dialog(page).locator("tbody tr")).to_contain_text(["Keyreal", "keya property"])
    press(dialog(page), "JSON")
    assert dialog(page).locator("pre").text_content() == json.dumps(json.loads(document), indent=2)
    confirm(page, "Close")
    press(rows(page, "Dead letters").filter(has_text="binary"), "Read")
    press(dialog(page), "Later part")
    expect(dialog(page).locator("pre")).to_contain_text("00010000  00 01 02 03")
    with page.expect_download() as download:
        press(dialog(page), "Download")
    assert download.value.path().read_bytes() == CHUNKED


def test_a_slow_replay_shows_its_progress_and_can_be_stopped(page, box):
    bury(page, box, 60)
    press(page, "Replay all")
    page.get_by_label("Messages a second").fill("2")
    press(dialog(page), "Replay all")
    expect(dialog(page)).to_contain_text(re.compile(r"[1-9]\d* of 60 replayed"))
    confirm(page, "Stop")
    expect(page.get_by_role("status")).to_contain_text("The replay was stopped")
    page.wait_for_timeout(1000)
    left = box.total
    page.wait_for_timeout(1500)
    assert 0 < box.total == left
    press(page, "Replay all")
    confirm(page, "Replay all")
    assert (box.total, box.broker.call("GET", f"{box.path}/backlog")["total"]) == (0, 60)


def test_a_name_that_only_looks_like_a_partition_has_its_own_dead_letters(page, broker):
    Box(broker, maxRedeliverCount=0).bury("of the other topic")
    Box(broker, "orders-partition-01")
    visit(page, broker, "orders-partition-01", subscription="billing")
    expect(section(page, "Dead letters")).to_contain_text("None.")


def test_scheduled_messages_are_searched_read_moved_and_cancelled(page, broker, box):
    for key, when in [("a", "2100-01-01T00:00:00Z"), ("b", "2101-01-01T00:00:00Z"), ("c", 2**63 - 1)]:
        broker.cli("produce", "orders", "-m", f"text {key}", "-k", key, "--deliver-at", when)
    visit(page, broker, "orders")
    card, messages = section(page, "Scheduled messages"), rows(page, "Scheduled messages")
    expect(messages).to_contain_text(["2100-01-01 00:00:00", "2101-01-01", "after the year 9999"])
    for index in (0, 1):
        messages.nth(index).get_by_role("checkbox").check()
    press(card, "Move selected")
    page.get_by_label("Deliver at").fill("2102-03-04T05:06:07")
    confirm(page, "Move")
    expect(messages).to_contain_text(["2102-03-04 05:06:07", "2102-03-04 05:06:07", "9999"])
    page.get_by_label("Search by exact key").fill("b")
    expect(messages).to_have_count(1)
    press(messages, "Read")
    expect(dialog(page).locator("pre")).to_have_text("text b")
    confirm(page, "Close")
    press(messages, "Cancel")
    confirm(page, "Cancel")
    page.get_by_label("Search by exact key").clear()
    press(card, "Cancel all")
    expect(dialog(page)).to_contain_text("2 scheduled messages on all 2 partitions of orders will never")
    box.send("meanwhile", partition_key="d", deliver_after=timedelta(hours=1))
    confirm(page, "Cancel all")
    assert [message["key"] for message in broker.call("GET", f"{OWN}/orders/scheduled")["messages"]] == ["d"]


def test_a_move_into_the_past_gets_a_warning_first(page, broker, box):
    box.send("x", deliver_after=timedelta(hours=1))
    visit(page, broker, "orders")
    press(rows(page, "Scheduled messages"), "Move")
    page.get_by_label("Deliver at").fill("2020-01-01T00:00:01")
    press(dialog(page), "Move")
    expect(dialog(page).get_by_role("alert")).to_contain_text("will be delivered at once")
    assert broker.call("GET", f"{OWN}/orders/scheduled")["total"] == 1
    confirm(page, "Move anyway")
    assert texts(receive(box.subscribe(), 1)) == ["x"]
