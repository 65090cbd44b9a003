"""What superusers, tenant admins and granted roles may do, and that none of them gets more."""

import pulsar
import pytest
import raw_client as wire
from harness import eventually, receive, texts
from letterbox import Box, payloads
from roles import AUTHORIZATION_ERROR, METHODS, Role, commands, key_file, routes
from traffic import NAMESPACE, TOPICS, backlog, create_subscription, subscribe

CLOSE_CONSUMER, UNSUBSCRIBE, SEEK, WATCH, WATCHING, WATCH_UPDATE = 16, 12, 28, 64, 65, 66
ACME = "/admin/v2/namespaces/acme/apps"
ACME_TOPIC = "persistent://acme/apps/t"
ACME_OWN = "/ebbline/v1/topics/acme/apps"
# Any valid token may read these.
HARMLESS = {f"/admin/v2/{name}" for name in ["brokers/health", "brokers/ready", "brokers/version", "clusters"]}
HARMLESS |= {"/status.html", "/ebbline/v1/session"}
LETTERS = "/ebbline/v1/topics/public/default/t/subscriptions/1/dead-letters"
SCHEMAS = "/admin/v2/schemas/public/default/t"
STATISTICS = ["stats", "internalStats", "partitioned-stats", "partitioned-internalStats", "internal-info"]
FOR_EITHER_GRANT = {
    *(("GET", path) for path in [f"{NAMESPACE}/topics", TOPICS, f"{TOPICS}/partitioned"]),
    *(("GET", f"{TOPICS}/t/{route}") for route in ["partitions", "properties", *STATISTICS]),
    *(("GET", f"{SCHEMAS}/{route}") for route in ["schema", "schema/1", "schemas", "metadata"]),
    *(("GET", f"/lookup/v2/topic/persistent/public/default/{route}") for route in ["t", "t/bundle"]),
    ("GET", "/admin/v3/transactions/transactionBufferStats/public/default/t"),
    ("POST", f"{SCHEMAS}/version"),
}
MOVES = ["skip/1", "skip_all", "expireMessages", "expireMessages/1", "resetcursor", "resetcursor/1"]
READS = ["subscriptions", "lastMessageId", "messageid/1", "examinemessage", "ledger/1/entry/1"]
FOR_CONSUMERS = {
    *(("GET", f"{TOPICS}/t/{route}") for route in [*READS, "subscription/1/position/1", "subscription/1/properties"]),
    *(("POST", f"{TOPICS}/t/subscription/1/{route}") for route in MOVES),
    *(("POST", f"{NAMESPACE}/{route}") for route in ["clearBacklog", "clearBacklog/1", "unsubscribe/1"]),
    ("POST", f"{TOPICS}/t/all_subscription/expireMessages/1"),
    *((method, f"{TOPICS}/t/subscription/1/replicatedSubscriptionStatus") for method in ["GET", "POST"]),
    ("POST", f"{TOPICS}/t/subscription/1/analyzeBacklog"),
    ("PUT", f"{TOPICS}/t/backlogSize"),
    ("PUT", f"{TOPICS}/t/subscription/1"),
    ("PUT", f"{TOPICS}/t/subscription/1/properties"),
    ("DELETE", f"{TOPICS}/t/subscription/1"),
    ("GET", LETTERS),
    ("GET", f"{LETTERS}/1"),
    ("POST", f"{LETTERS}/discard"),
}


@pytest.fixture
def broker(start_broker, tmp_path):
    return start_broker("--token-secret-key", key_file(tmp_path), "--superuser-roles", "root,operator")


@pytest.fixture
def root(broker):
    return Role(broker, "root")


@pytest.fixture
def grant(broker, root):
    """Sets what a role may do in `public/default`, and gives that role."""

    def replace(name, *actions):
        root.call("POST", f"{NAMESPACE}/permissions/{name}", actions)
        return Role(broker, name)

    return replace


@pytest.fixture
def boss(broker, root):
    """The admin of the tenant `acme`, which has the namespace `apps`."""
    root.call("PUT", "/admin/v2/tenants/acme", {"adminRoles": ["boss"]})
    boss = Role(broker, "boss")
    boss.call("PUT", ACME)
    return boss


def allowed(role):
    """Every request that is neither forbidden nor a method that its route lacks."""
    answers = {(method, path): role.request(method, path) for path in routes() for method in METHODS}
    return {
        (method, path)
        for (method, path), (status, reply) in answers.items()
        if status != 403 and reply != {"reason": f"{method} {path} is not supported by Ebbline"}
    }


def bury_for_acme(boss, **policy):
    """Has one message of acme's topic fail under a policy."""
    boss.call("PUT", f"{ACME_OWN}/t/dead-letter-policy", {"maxRedeliverCount": 0, **policy})
    consumer = subscribe(boss.client(), ACME_TOPIC, negative_ack_redelivery_delay_ms=1)
    boss.cli("produce", ACME_TOPIC, "-m", "x")
    consumer.negative_acknowledge(consumer.receive(15_000))

    def is_settled():
        stats = boss.call("GET", "/admin/v2/persistent/acme/apps/t/stats")["subscriptions"]["s"]
        return stats["totalMsgDeadLettered"] or stats.get("deadLetterBlockedReason")

    eventually(is_settled)


def test_the_superusers_are_the_roles_named_and_no_others(broker):
    statuses = [Role(broker, name).status("GET", "/metrics") for name in ["root", "operator", "admin", "Root", ""]]
    assert statuses == [200, 200, 403, 403, 403]


def test_each_route_is_open_to_exactly_the_roles_that_need_it(broker, grant, boss):
    harmless = {("GET", path) for path in HARMLESS}
    producing = harmless | FOR_EITHER_GRANT | {("POST", f"{SCHEMAS}/schema")}
    consuming = harmless | FOR_EITHER_GRANT | FOR_CONSUMERS
    assert allowed(boss) == harmless | {("GET", "/ebbline/v1/topics")}, "an admin of another tenant"
    assert allowed(grant("app", "functions", "sinks")) == harmless
    assert allowed(grant("app", "produce")) == producing
    assert allowed(grant("app", "consume")) == consuming
    assert allowed(grant("app", "produce", "consume")) == producing | consuming | {("POST", f"{LETTERS}/replay")}


def test_every_command_that_names_a_topic_or_namespace_needs_a_grant(broker, root):
    client = Role(broker, "nobody").raw()
    naming = [command for command in commands() if {"topic", "namespace"} & set(command[2])]
    assert len(naming) >= 8
    for name, number, fields in naming:
        client.write(number, dict(fields.values()))
        assert any(b'"nobody" may not' in value for value in client.read()[1].values() if type(value) is bytes), name
    assert root.call("GET", TOPICS) == []


def test_produce_and_consume_are_granted_apart_and_survive_a_crash(broker, root):
    for role, action in [("writer", "produce"), ("reader", "consume")]:
        root.cli("admin", "namespaces", "grant-permission", "public/default", "--role", role, "--actions", action)
    root.call("PUT", "/admin/v2/namespaces/public/other")
    broker.crash()
    assert root.call("GET", f"{NAMESPACE}/permissions") == {"writer": ["produce"], "reader": ["consume"]}
    writer, reader = (Role(broker, name).client() for name in ["writer", "reader"])
    consumer = subscribe(reader, "t")
    writer.create_producer("t").send(b"hello")
    assert texts(receive(consumer, 1)) == ["hello"]
    for forbidden in [
        lambda: subscribe(writer, "t"),
        lambda: writer.create_reader("t", pulsar.MessageId.earliest),
        lambda: reader.create_producer("t"),
        lambda: writer.create_producer("persistent://public/other/t"),
    ]:
        with pytest.raises(pulsar.AuthorizationError):
            forbidden()


def test_a_producer_cannot_create_a_subscription(root, grant):
    refusal = grant("app", "produce").raw().create_producer("t", wire.ERROR, more={13: "planted"})
    assert refusal[2] == AUTHORIZATION_ERROR


@pytest.mark.parametrize("how", ["grant", "tenant admin"])
def test_revoking_takes_effect_on_open_connections(broker, root, grant, how):
    create_subscription(root, "t")
    app, bystander = Role(broker, "app"), grant("bystander", "produce").client().create_producer("t")
    if how == "grant":
        grant("app", "produce", "consume")
    else:
        root.call("POST", "/admin/v2/tenants/public", {"adminRoles": ["app"]})
    producer, consumer = app.raw(), app.raw()
    producer.create_producer("t")
    producer.send(wire.entry(b"before"))
    consumer.subscribe("t")
    [(ledger, entry)] = consumer.receive(1)
    if how == "grant":
        root.cli("admin", "namespaces", "revoke-permission", "public/default", "--role", "app")
    else:
        root.call("POST", "/admin/v2/tenants/public", {"adminRoles": []})

    producer.expect(wire.CLOSE_PRODUCER)
    producer.send(wire.entry(b"after"), None)
    assert producer.create_producer("t", wire.ERROR)[2] == AUTHORIZATION_ERROR
    bystander.send(b"unharmed")
    consumer.expect(CLOSE_CONSUMER)
    consumer.flow(10)
    consumer.write(wire.ACK, {1: 1, 2: 0, 3: {1: ledger, 2: entry}})
    for number, more in [(SEEK, {4: 1 << 60}), (UNSUBSCRIBE, {})]:
        consumer.write(number, {1: 1, 2: 9, **more})
        consumer.expect(wire.ERROR)
    assert consumer.subscribe("t", answer=wire.ERROR)[2] == AUTHORIZATION_ERROR
    assert backlog(root, "t") == 2


def test_revoking_stops_news_of_new_topics(root, grant):
    revoked, witness = grant("app", "consume").raw(), root.raw()
    for client in [revoked, witness]:
        client.write(WATCH, {1: 1, 2: 1, 3: "public/default", 4: "public/default/.*"})
        client.expect(WATCHING)
    root.call("DELETE", f"{NAMESPACE}/permissions/app")
    for topic in ["secret", "later"]:
        root.call("PUT", f"{TOPICS}/{topic}")
        witness.expect(WATCH_UPDATE)
    revoked.ping()


def test_a_tenant_admin_runs_its_tenant_but_cannot_change_or_leave_it(broker, boss):
    boss.call("POST", f"{ACME}/permissions/app", ["produce"])
    consumer = subscribe(boss.client(), ACME_TOPIC)
    Role(broker, "app").cli("produce", ACME_TOPIC, "-m", "hello")
    assert texts(receive(consumer, 1)) == ["hello"]
    assert boss.call("GET", "/admin/v2/namespaces/acme") == ["acme/apps"]
    assert boss.status("POST", "/admin/v2/tenants/acme", {"adminRoles": ["boss", "friend"]}) == 403
    assert boss.status("DELETE", "/admin/v2/tenants/acme?force=true") == 403
    for path in ["acme/..%2Fpublic%2Fdefault/t", "acme%2F..%2Fpublic/default/t", "acme//t"]:
        assert boss.status("PUT", f"/admin/v2/persistent/{path}") >= 400, path


def test_grants_end_with_their_namespace(broker, boss):
    boss.call("POST", f"{ACME}/permissions/app", ["produce"])
    boss.call("DELETE", ACME)
    boss.call("PUT", ACME)
    assert Role(broker, "app").status("GET", f"{ACME}/topics") == 403


def test_a_dead_letter_policy_cannot_point_where_its_author_may_not_produce(root, grant, boss):
    grant("boss", "consume")
    for level in ["/ebbline/v1/namespaces/acme/apps", f"{ACME_OWN}/t", f"{ACME_OWN}/t/subscriptions/s"]:
        for target in ["public/default/x", "persistent://public/default/{topic}"]:
            assert boss.status("PUT", f"{level}/dead-letter-policy", {"maxRedeliverCount": 0, "topic": target}) == 403
    disguised = {"maxRedeliverCount": 0, "topic": "{subscription}/default/x"}
    assert boss.status("PUT", f"{ACME_OWN}/t/subscriptions/public/dead-letter-policy", disguised) >= 400
    root.call("POST", "/admin/v2/tenants/public", {"adminRoles": ["boss"]})
    bury_for_acme(boss, topic="public/default/x")
    eventually(lambda: root.stats("x")["deadLettersHeld"] == 1)


def test_a_grant_to_produce_does_not_let_dead_letters_switch_off_the_ttl_of_a_topic(root, grant, boss):
    create_subscription(root, "x")
    root.call("POST", f"{NAMESPACE}/messageTTL", 3600)
    grant("boss", "produce")
    if (
        boss.status("PUT", f"{ACME_OWN}/t/dead-letter-policy", {"maxRedeliverCount": 0, "topic": "public/default/x"})
        < 300
    ):
        bury_for_acme(boss, topic="public/default/x")
    assert root.call("GET", f"{TOPICS}/x/messageTTL?applied=true") == 3600


def test_a_replay_needs_both_grants(root, grant):
    box = Box(root, maxRedeliverCount=0)
    box.bury("a")
    assert grant("app", "produce").status("POST", f"{box.path}/dead-letters/replay") == 403
    reader = Box(grant("app", "consume"), create=False)
    assert payloads(reader.page()["messages"]) == ["a"]
    assert reader.broker.status("POST", f"{box.path}/dead-letters/replay") == 403
    grant("app", "produce", "consume")
    assert reader.replay() == 1


def test_names_that_hash_alike_do_not_share_dead_letters(root, boss):
    box = Box(root, "orders", "invoices", maxRedeliverCount=0)
    box.bury("private")
    # This topic and subscription have the same `letter_owner` as those above.
    topic, name = "t52102", "xXN3cKf1"
    boss.call("PUT", f"/admin/v2/persistent/acme/apps/{topic}/subscription/{name}")
    letters = f"{ACME_OWN}/{topic}/subscriptions/{name}/dead-letters"
    assert boss.call("GET", letters) == {"total": 0, "messages": []}
    assert boss.call("POST", f"{letters}/discard") == {"discarded": 0}
    assert box.total == 1


def test_the_grants_in_the_body_of_a_new_namespace_apply(broker, root):
    body = {"auth_policies": {"namespace_auth": {"app": ["produce", "functions"]}}}
    root.call("PUT", "/admin/v2/namespaces/public/new", body)
    assert root.call("GET", "/admin/v2/namespaces/public/new/permissions") == {"app": ["produce", "functions"]}
    Role(broker, "app").cli("produce", "public/new/t", "-m", "x")
    narrow = {"auth_policies": {"subscription_auth_roles": {"s": ["app"]}}}
    root.call("PUT", "/admin/v2/namespaces/public/narrow", narrow)
    assert root.call("GET", "/admin/v2/namespaces/public/narrow/permissions/subscription") == {"s": ["app"]}


def test_a_grant_on_a_topic_covers_its_partitions_and_nothing_else(broker, root):
    for path, body in [("t/partitions", 2), ("other", None)]:
        root.call("PUT", f"{TOPICS}/{path}", body)
    root.cli("admin", "topics", "grant-permission", "t", "--role", "app", "--actions", "produce,consume")
    assert root.status("POST", f"{TOPICS}/missing/permissions/app", ["produce"]) == 404
    broker.crash()
    granted = {"persistent://public/default/t": {"app": ["produce", "consume"]}}
    assert root.call("GET", NAMESPACE)["auth_policies"]["destination_auth"] == granted
    app = Role(broker, "app")
    consumer = subscribe(app.client(), "t")
    app.client().create_producer("t").send(b"hello")
    assert texts(receive(consumer, 1)) == ["hello"]
    paths = [f"{TOPICS}/{route}" for route in ["t-partition-1/stats", "other/stats", "t/permissions"]] + [TOPICS]
    assert [app.status("GET", path) for path in paths] == [200, 403, 403, 403]
    with pytest.raises(pulsar.AuthorizationError):
        app.client().create_producer("other")

    raw = app.raw()
    raw.subscribe("t-partition-0", "raw")
    root.cli("admin", "topics", "revoke-permission", "t", "--role", "app")
    raw.expect(CLOSE_CONSUMER)
    assert raw.subscribe("t-partition-0", "raw", wire.ERROR)[2] == AUTHORIZATION_ERROR


def test_a_topic_that_is_made_again_has_no_grants(root):
    root.call("PUT", f"{TOPICS}/t")
    root.call("POST", f"{TOPICS}/t/permissions/app", ["consume"])
    root.call("DELETE", f"{TOPICS}/t")
    root.call("PUT", f"{TOPICS}/t")
    assert root.call("GET", f"{TOPICS}/t/permissions") == {}


@pytest.mark.parametrize("name", ["billing", "subscription"])
def test_a_subscription_with_roles_is_closed_to_others_by_every_way(root, grant, name):
    owner, other = grant("owner", "consume"), grant("other", "produce", "consume")
    early = other.raw()
    early.subscribe("t", name)
    root.cli("admin", "namespaces", "grant-subscription-permission", "public/default", "-s", name, "-rs", "owner,a")
    early.expect(CLOSE_CONSUMER)
    assert early.subscribe("t", name, wire.ERROR)[2] == AUTHORIZATION_ERROR
    assert other.raw().create_producer("t", wire.ERROR, more={13: name})[2] == AUTHORIZATION_ERROR
    ways = [f"{TOPICS}/t/subscription/{name}/skip_all", f"{TOPICS}/t/all_subscription/expireMessages/1"]
    ways += [f"{NAMESPACE}/{route}" for route in ["clearBacklog", f"clearBacklog/{name}", f"unsubscribe/{name}"]]
    ways += [f"/ebbline/v1/topics/public/default/t/subscriptions/{name}/dead-letters/discard"]
    assert {other.status("POST", path) for path in ways} == {403}
    owner.raw().subscribe("t", name)
    other.raw().subscribe("t", "its-own")
    assert Role(root.broker, "a").raw().subscribe("t", name, wire.ERROR)[2] == AUTHORIZATION_ERROR, "it cannot consume"

    root.cli("admin", "namespaces", "revoke-subscription-permission", "public/default", "-s", name, "-r", "a")
    assert root.call("GET", f"{NAMESPACE}/permissions/subscription") == {name: ["owner"]}


def test_in_prefix_mode_a_subscription_starts_with_its_role(root, grant):
    root.cli("admin", "namespaces", "set-subscription-auth-mode", "public/default", "-m", "Prefix")
    raw = grant("app", "consume").raw()
    assert raw.subscribe("t", "billing", wire.ERROR)[2] == AUTHORIZATION_ERROR
    raw.subscribe("t", "app-billing")


def test_a_tenant_admin_is_shown_its_own_topics_and_namespaces_only(root, boss):
    root.call("PUT", f"{TOPICS}/secret")
    boss.call("PUT", "/admin/v2/persistent/acme/apps/t")
    session = {"role": "boss", "isSuperuser": False, "tenants": ["acme"], "namespaces": ["acme/apps"]}
    assert boss.call("GET", "/ebbline/v1/session") == session
    for query, names in [("", [ACME_TOPIC]), ("?namespace=public/default", []), ("?topic=secret", [])]:
        assert [line["topic"] for line in boss.call("GET", f"/ebbline/v1/topics{query}")["topics"]] == names


def test_only_a_superuser_lifts_the_brokers_rates_and_caps(start_broker, tmp_path):
    (tmp_path / "broker.conf").write_text("maxTopicsPerNamespace=5\nmaxPublishRatePerTopicInMessages=100")
    broker = start_broker("--config", tmp_path / "broker.conf", "--token-secret-key", key_file(tmp_path))
    root, boss = Role(broker, "admin"), Role(broker, "boss")
    root.call("PUT", "/admin/v2/tenants/acme", {"adminRoles": ["boss"]})
    assert boss.status("PUT", ACME, {"max_topics_per_namespace": 6}) == 403
    boss.call("PUT", ACME)
    for route, shape in [("maxTopicsPerNamespace", int), ("publishRate", lambda n: {"publishThrottlingRateInMsg": n})]:
        assert [boss.status("POST", f"{ACME}/{route}", shape(n)) for n in (0, 101, 4)] == [403, 403, 204]
        root.call("POST", f"{ACME}/{route}", shape(0))
    boss.call("POST", f"{ACME}/messageTTL", 60)
    assert boss.status("PUT", "/ebbline/v1/namespaces/acme/apps/import") == 403
