"""The cluster's page. It is also run with `--cluster`."""

import re

from browsing import rows, tile, visit
from playwright.sync_api import expect


def test_it_shows_the_nodes_their_shards_and_the_bucket(page, broker, traffic, request):
    is_a_cluster = request.config.getoption("cluster")
    visit(page, broker)
    page.get_by_role("link", name="Cluster").click()
    expect(rows(page, "Nodes")).to_contain_text(["serving"] * (3 if is_a_cluster else 1))
    expect(tile(page, "Shards served")).to_have_text("6 of 6" if is_a_cluster else "1 of 1")
    if is_a_cluster:
        expect(tile(page, "In the bucket")).to_have_text(re.compile("[KM]iB"))
        expect(tile(page, "Not uploaded yet")).to_be_visible()
    else:
        expect(page.locator("main")).to_contain_text("There is no bucket")
