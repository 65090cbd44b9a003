"""Finding things on the console's pages as an operator does: by their headings and labels."""

from urllib.parse import urlencode

from letterbox import PREFIX
from playwright.sync_api import expect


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


def dialog(page):
    return page.get_by_role("dialog")


def tile(page, name):
    return page.get_by_role("group", name=name, exact=True).locator("strong")


def sign_in(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    press(page, "Sign in")
