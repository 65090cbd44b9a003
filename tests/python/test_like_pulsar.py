"""The scenarios of tests/compare-with-pulsar, against what Pulsar was recorded to do in them."""

import differences
import groups
import pytest


@pytest.mark.timeout(400)
@pytest.mark.parametrize("group", [group.__name__ for group in groups.PYTHON_GROUPS])
def test_it_differs_from_pulsar_only_as_the_manual_says(start_broker, group):
    broker = start_broker("--reclaim-grace", "60s")
    observed = groups.observe(group, broker.url, broker.admin_url).observed
    found = differences.between(groups.recorded(group), observed)
    assert "\n".join(str(difference) for difference in found if not difference.row) == ""


def test_every_meant_difference_has_its_row():
    assert differences.undocumented_rows() == []


def test_a_difference_that_no_rule_covers_is_unexplained():
    seen = {"POST TOPIC/subscription/s/skip/1 (plain)": {"status": 204, "backlogs": {"s": 2}}, "field stats .a": "list"}
    other = {"POST TOPIC/subscription/s/skip/1 (plain)": {"status": 204, "backlogs": {"s": 3}}}
    assert [difference.row for difference in differences.between(seen, other)] == [None, None]
