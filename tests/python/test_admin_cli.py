"""`ebbline admin`, as typed."""

import json
import shlex

import pulsar
import pytest
from harness import texts
from traffic import backlog, create_subscription, exactly, numbered, publish, set_retention, subscribe

LEVELS = [("namespaces", "public/default"), ("topicPolicies", "persistent://public/default/t")]


@pytest.fixture
def admin(broker):
    """Runs `ebbline admin` with the rest of a command line."""
    return lambda line, **options: broker.cli("admin", *shlex.split(line), **options)


def shown(result):
    return json.loads(result.stdout)


def test_the_documented_commands_work_as_typed(broker, client, admin):
    admin("namespaces set-retention public/default -s 16G -t 3h")
    retention = shown(admin("namespaces get-retention public/default"))
    assert retention == {"retentionTimeInMinutes": 180, "retentionSizeInMB": 16384}

    admin("namespaces set-backlog-quota public/default -l 2G -p producer_request_hold")
    quota = shown(admin("namespaces get-backlog-quotas public/default"))["destination_storage"]
    assert (quota["limit"], quota["limitSize"], quota["policy"]) == (2 << 30, 2 << 30, "producer_request_hold")
    admin("namespaces remove-backlog-quota public/default")
    assert shown(admin("namespaces get-backlog-quotas public/default")) == {}

    admin("namespaces set-message-ttl public/default -ttl 60")
    assert shown(admin("namespaces get-message-ttl public/default")) == 60

    admin("subscriptions create persistent://public/default/my-topic my-group --type Exclusive --maxRedeliverCount 5")
    policy = "/ebbline/v1/topics/public/default/my-topic/subscriptions/my-group/dead-letter-policy"
    assert broker.call("GET", policy)["maxRedeliverCount"] == 5

    before = publish(client, "my-topic", numbered(range(3)))
    admin("topics unload persistent://public/default/my-topic")
    assert publish(client, "my-topic", [b"3"])[0][0] > before[-1][0]
    assert "4 messages" in admin("namespaces clear-backlog public/default -f").stdout
    assert backlog(broker, "my-topic", "my-group") == 0


def test_clear_backlog_asks_first(broker, client, admin):
    create_subscription(broker, "t")
    publish(client, "t", [b"0"])
    for answer in ["", "n\n"]:
        assert admin("namespaces clear-backlog public/default", stdin=answer, check=False).returncode != 0
        assert backlog(broker, "t") == 1
    admin("namespaces clear-backlog public/default", stdin="y\n")
    assert backlog(broker, "t") == 0


def test_a_subscriptions_type_is_stored_and_enforced(broker, admin):
    admin("subscriptions create t s --type Exclusive")
    broker.crash()
    assert broker.stats("t")["subscriptions"]["s"]["type"] == "Exclusive"
    assert "Exclusive" in broker.cli("consume", "t", "-s", "s", "-t", "Shared", check=False).stderr
    subscribe(broker.client(), "t", kind=pulsar.ConsumerType.Exclusive)


@pytest.mark.parametrize(("group", "name"), LEVELS)
def test_each_policy_is_set_shown_and_removed(admin, group, name):
    admin("topics create t")
    for policy, flags, value in [
        ("retention", "--size 10m --time 2D", {"retentionTimeInMinutes": 2880, "retentionSizeInMB": 10}),
        ("retention", "-s -1 -t -1", {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}),
        ("retention", "-s 3T -t 100", {"retentionTimeInMinutes": 100, "retentionSizeInMB": 3 << 20}),
        ("message-ttl", "-ttl 5w", 5 * 7 * 86400),
        ("subscription-expiration-time", "-t 90", 90),
    ]:
        admin(f"{group} set-{policy} {name} {flags}")
        assert shown(admin(f"{group} get-{policy} {name}")) == value
        admin(f"{group} remove-{policy} {name}")
        assert shown(admin(f"{group} get-{policy} {name}")) is None


@pytest.mark.parametrize(("group", "name"), LEVELS)
def test_the_two_kinds_of_quota_are_set_and_removed_apart(admin, group, name):
    admin("topics create t")
    admin(f"{group} set-backlog-quota {name} -l 10M -p producer_exception")
    admin(f"{group} set-backlog-quota {name} -lt 3h -t message_age -p consumer_backlog_eviction")
    quotas = shown(admin(f"{group} get-backlog-quotas {name}"))
    assert (quotas["destination_storage"]["limitSize"], quotas["message_age"]["limitTime"]) == (10 << 20, 10800)
    admin(f"{group} remove-backlog-quota {name} -t message_age")
    assert list(shown(admin(f"{group} get-backlog-quotas {name}"))) == ["destination_storage"]


@pytest.mark.parametrize("size", ["0", "512K"])
def test_a_retention_that_keeps_nothing_is_accepted_with_a_warning(broker, admin, size):
    warning = admin(f"namespaces set-retention public/default -t 10m -s {size}").stderr
    assert "nothing" in warning and "-1" in warning and "nothing" in broker.log
    retention = shown(admin("namespaces get-retention public/default"))
    assert retention == {"retentionTimeInMinutes": 10, "retentionSizeInMB": 0}


def test_tenants_namespaces_and_topics_are_created_listed_and_deleted(admin):
    things = [("tenants", "acme", ""), ("namespaces", "acme/app", "acme"), ("topics", "acme/app/t", "acme/app")]
    for group, name, parent in things:
        admin(f"{group} create {name}")
        assert name in admin(f"{group} list {parent}").stdout
    for group, name, parent in reversed(things):
        admin(f"{group} delete {name}")
        assert name not in admin(f"{group} list {parent}").stdout


def test_a_backlog_is_peeked_skipped_expired_cleared_and_reset(broker, client, admin):
    set_retention(broker, -1, -1)
    admin("topics create-subscription t -s s")
    ids = [f"{ledger}:{entry}" for ledger, entry in publish(client, "t", (b"m%d" % n for n in range(10)))]
    for line, left in [
        ("skip t -s s -n 2", 8),
        (f"expire-messages t -s s -p {ids[4]}", 5),
        ("expire-messages t -s s -t 1h", 5),
        ("clear-backlog t -s s", 0),
        ("reset-cursor t -s s -t 1h", 10),
        ("expire-messages t -s s -t 0", 0),
        (f"reset-cursor t -s s -m {ids[7]}", 3),
        (f"reset-cursor t -s s -m {ids[7]} -e", 2),
    ]:
        admin(f"topics {line}")
        assert shown(admin("topics stats t"))["subscriptions"]["s"]["msgBacklog"] == left, line
    peeked = admin("topics peek-messages t -s s -n 5").stdout
    assert [word for word in peeked.split() if word in ids or word[0] == "m"] == [ids[8], "m8", ids[9], "m9"]
    consumer = subscribe(client, "t")
    assert texts(exactly(consumer, 2)) == ["m8", "m9"]
    assert admin("topics subscriptions t").stdout == "s\n"
    assert admin("topics unsubscribe t -s s", check=False).returncode != 0
    consumer.close()
    admin("topics unsubscribe t -s s")
    assert admin("topics subscriptions t").stdout == ""


def test_a_mistake_is_explained_on_stderr(admin):
    for line, words in [
        ("namespaces set-retention public/default -s lots -t 3h", '"lots" is not a size'),
        ("namespaces set-retention public/default -s 1G", "--time"),
        ("namespaces set-backlog-quota public/default -l 2G -p hold", "producer_request_hold"),
        ("namespaces set-message-ttl public/default -ttl -1", "TTL"),
        ("namespaces get-retention public", "tenant/namespace"),
        ("namespaces get-retention public/missing", "Namespace does not exist"),
        ("topics stats missing", "missing"),
    ]:
        result = admin(line, check=False)
        assert result.returncode != 0 and result.stdout == "" and words in result.stderr, (line, result.stderr)


def test_the_brokers_address_goes_anywhere_on_the_line(broker, start_broker, admin):
    other = start_broker()
    other.cli("admin", "tenants", "create", "other")
    flag = f"--admin-url {other.admin_url}"
    for line in [f"{flag} admin tenants list", f"admin {flag} tenants list", f"admin tenants list {flag}"]:
        assert "other" in broker.cli(*line.split()).stdout
    other.stop()
    [complaint] = admin(f"tenants list {flag}", check=False).stderr.splitlines()
    assert str(other.http_port) in complaint


def test_an_empty_subscription_name_does_not_mean_all(broker):
    create_subscription(broker, "t")
    broker.cli("produce", "t", "-m", "x")
    for verb in (["clear-backlog"], ["expire-messages", "-t", "0"]):
        assert "is empty" in broker.cli("admin", "topics", *verb, "t", "-s", "", check=False).stderr
    assert backlog(broker, "t") == 1
