"""The web console in a real browser, against a real broker: its frame, and what every page must do."""

import os
import re
import signal
from urllib.parse import quote

from browsing import confirm, press, rows, section, sign_in, tile, visit
from letterbox import TOPICS as OWN
from playwright.sync_api import expect
from roles import Role, key_file, token
from traffic import TOPICS, create_subscription

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;#?%41"


def test_the_overview_follows_traffic(page, broker, traffic):
    visit(page, broker)
    expect(section(page, "Messages")).to_contain_text(re.compile(r"in [1-9]"))
    expect(section(page, "Commit latency")).to_contain_text(re.compile(r"p99 [\d.]+ ms"))
    expect(section(page, "Commit latency").locator("path.series-1")).to_have_attribute("d", re.compile("L"))
    expect(tile(page, "Topics")).to_have_text("1")
    expect(rows(page, "Topics")).to_contain_text(["public/default/clicks3 partitions"])


def test_ten_thousand_partitions_are_searched_sorted_and_paged_by_the_broker(page, broker):
    broker.call("PUT", f"{TOPICS}/a/partitions", 10_000)
    create_subscription(broker, "a-partition-4321")
    broker.cli("produce", "a-partition-4321", "-m", "x")
    visit(page, broker, "a")
    partitions = section(page, "Partitions")
    expect(partitions).to_contain_text("1–25 of 10,000")
    press(partitions, "Next")
    expect(rows(page, "Partitions").first).to_contain_text("a-partition-25")
    press(partitions, "Size")
    expect(rows(page, "Partitions").first).to_contain_text("a-partition-4321")
    assert page.locator("*").count() < 1000
    page.get_by_label("Search partitions").fill("A-partition-499")
    expect(rows(page, "Partitions")).to_have_count(11)


def test_the_address_holds_the_search_the_order_and_the_page(page, broker):
    for number in range(40):
        broker.call("PUT", f"{TOPICS}/orders-{number:02}")
    broker.call("PUT", f"{TOPICS}/other")
    visit(page, broker)
    page.get_by_label("Search topics").press_sequentially("orders")
    press(page, "Topic")
    expect(section(page, "Topics")).to_contain_text("1–25 of 40")
    press(page, "Next")
    page.get_by_role("link", name="orders-30").click()
    expect(page.locator("h1")).to_have_text("orders-30")
    page.go_back()
    page.reload()
    expect(page.get_by_label("Search topics")).to_have_value("orders")
    expect(section(page, "Topics")).to_contain_text("26–40 of 40")
    for number in range(20):
        broker.call("DELETE", f"{TOPICS}/orders-{number:02}")
    expect(rows(page, "Topics")).to_have_count(20)


def test_focus_a_selection_and_a_scroll_outlast_refreshes_at_phone_width(page, broker, traffic):
    page.set_viewport_size({"width": 375, "height": 700})
    visit(page, broker, "clicks")
    clear, table = (
        section(page, "Subscriptions").get_by_text("Clear backlog"),
        section(page, "Subscriptions").locator(".scroll"),
    )
    clear.focus()
    page.evaluate(
        "name => getSelection().selectAllChildren(name)",
        rows(page, "Subscriptions").locator("td").nth(1).element_handle(),
    )
    table.evaluate("table => table.scrollLeft = 120")
    for _ in range(2):
        page.wait_for_event("response", lambda response: "/delivery" in response.url)
    expect(section(page, "Messages")).to_contain_text(re.compile(r"in [1-9]"))
    expect(clear).to_be_focused()
    assert (page.evaluate("String(getSelection())").strip(), table.evaluate("table => table.scrollLeft")) == (
        "Shared",
        120,
    )
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_paused_broker_is_noticed(page, broker):
    visit(page, broker)
    expect(section(page, "Topics")).to_contain_text("No topics yet")
    os.kill(broker.process.pid, signal.SIGSTOP)
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    os.kill(broker.process.pid, signal.SIGCONT)
    expect(page.locator("#trouble")).to_be_empty()


def test_it_says_when_the_broker_is_gone_and_goes_on_when_it_is_back(page, broker):
    visit(page, broker, "t")
    expect(page.get_by_role("alert")).to_contain_text("not found")
    create_subscription(broker, "t")
    broker.kill()
    expect(page.get_by_role("alert")).to_contain_text("Is it running?")
    broker.start()
    expect(rows(page, "Subscriptions")).to_have_count(1)
    expect(page.locator("#trouble")).to_be_empty()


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
    press(section(page, "Dead letters"), "Read")
    expect(page.get_by_role("dialog").locator("pre")).to_have_text(MARKUP)
    expect(page.get_by_role("dialog").locator("tr", has_text="note")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 1


def test_it_asks_for_a_token(page, start_broker, tmp_path):
    broker = start_broker("--token-secret-key", key_file(tmp_path))
    visit(page, broker)
    page.get_by_label("Token", exact=True).fill(token("admin", secret=b"another"))
    press(page, "Sign in")
    expect(page.locator("main").get_by_role("alert")).to_contain_text("not signed with this broker's key")
    page.get_by_label("Token", exact=True).fill(token("admin"))
    press(page, "Sign in")
    expect(section(page, "Topics")).to_contain_text("No topics yet")
    page.reload()
    expect(section(page, "Topics")).to_contain_text("No topics yet")
    press(page, "Forget token")
    expect(page.get_by_label("Token", exact=True)).to_be_visible()


def test_a_tenant_admin_sees_and_manages_its_own_topics(page, start_broker, tmp_path):
    broker = start_broker("--token-secret-key", key_file(tmp_path), "--anonymous-role", "guest")
    root = Role(broker, "admin")
    root.call("PUT", "/admin/v2/tenants/acme", {"adminRoles": ["boss"]})
    root.call("PUT", "/admin/v2/namespaces/acme/apps")
    for topic in ("acme/apps/orders", "public/default/secret"):
        root.call("PUT", f"/admin/v2/persistent/{topic}/subscription/s")
    root.cli("produce", "acme/apps/orders", "-m", "x")
    visit(page, broker)
    expect(page.locator("main")).to_contain_text('The role "guest" is neither')
    sign_in(page, token("boss"))
    expect(rows(page, "Topics")).to_contain_text(["acme/apps/orders"])
    expect(page.locator("body")).not_to_contain_text("public/default")
    page.get_by_role("link", name="acme/apps/orders").click()
    press(section(page, "Subscriptions"), "Clear backlog")
    confirm(page, "Clear backlog")
    expect(page.get_by_role("status")).to_have_text("Cleared 1 message.")
    expect(page.locator("#trouble")).to_be_empty()


def test_an_address_that_names_no_topic_says_so(page, broker):
    page.goto(f"{broker.admin_url}/#topic=nonsense")
    expect(page.locator("main")).to_contain_text("nonsense is not a topic's full name")
    page.get_by_role("link", name="Topics").click()
    expect(section(page, "Topics")).to_be_visible()
