"""A `broker.conf` key that restricts access is enforced, or it stops the start."""

import json
import re
import socket
import ssl
import subprocess

import pulsar
import pytest
import raw_client as wire
from harness import BINARY, eventually
from raw_client import RawClient
from roles import Role, connect_fields, key_file, token
from secure import Secure
from traffic import NAMESPACE, TOPICS, backlog, create_subscription, numbered, publish, subscribe

STRING = pulsar.schema.StringSchema()
PROVIDER = "org.apache.pulsar.broker.authentication.AuthenticationProvider"


@pytest.fixture
def conf(tmp_path):
    def write(*lines):
        (tmp_path / "broker.conf").write_text("\n".join(lines))
        return "--config", tmp_path / "broker.conf"

    return write


@pytest.fixture
def with_tokens(start_broker, conf, tmp_path):
    return lambda *lines: start_broker(*conf(f"tokenSecretKey={key_file(tmp_path)}", *lines))


def check(flags):
    return subprocess.run([BINARY, "serve", "--check", *flags], capture_output=True, text=True)


def listening_ports(process):
    table = [line.split() for line in open("/proc/net/tcp").readlines()[1:]]
    sockets = subprocess.run(["ls", "-l", f"/proc/{process.pid}/fd"], capture_output=True, text=True).stdout
    return {int(row[1].split(":")[1], 16) for row in table if row[3] == "0A" and f"[{row[9]}]" in sockets}


def test_empty_plain_ports_leave_only_tls(conf, pem, tmp_path):
    files = [f"tlsCertificateFilePath={pem}/broker.crt", f"tlsKeyFilePath={pem}/broker.key"]
    flags = conf("brokerServicePort=", "webServicePort=", "brokerServicePortTls=0", "webServicePortTls=0", *files)
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen([BINARY, "serve", "--data-dir", tmp_path / "data", *flags], stderr=log)
    try:
        urls = eventually(lambda: re.search(r"listening on (\S+) and (\S+)", (tmp_path / "log").read_text())).groups()
        assert [url.split(":")[0] for url in urls] == ["pulsar+ssl", "https"]
        assert listening_ports(process) == {int(url.rsplit(":", 1)[1]) for url in urls}
        for url in urls:
            client = pulsar.Client(url, tls_trust_certs_file_path=str(pem / "ca.crt"))
            client.create_producer("t").send(b"x")
            client.close()
    finally:
        process.kill()
        process.wait()


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("brokerServicePort=", "no port is left"),
        ("authenticationEnabled=true", "authenticationEnabled"),
        ("authorizationEnabled=true", "authorizationEnabled"),
        ("tokenAudienceClaim=aud", "tokenAudience"),
        ("authorizationProvider=com.example.Strict", "authorizationProvider"),
        ("brokerInterceptors=guard", "brokerInterceptors"),
        ("entryFilterNames=guard", "entryFilterNames"),
        ("proxyRoles=proxy", "proxyRoles"),
        ("tlsEnabledWithKeyStore=true", "tlsEnabledWithKeyStore"),
        ("tlsProtocols=TLSv1.1", "tlsProtocols"),
        ("tlsCiphers=TLS_RSA_WITH_RC4_128_MD5", "tlsCiphers"),
        ("tlsRequireTrustedClientCertOnConnect=true\ntlsCertificateFilePath=broker.crt", "their CA"),
        (f"authenticationEnabled=true\ntokenSecretKey=a.key\nauthenticationProviders={PROVIDER}Basic", "needs"),
    ],
)
def test_what_cannot_be_enforced_stops_the_start(conf, line, named):
    result = check(conf("webServicePort=0", line))
    assert result.returncode == 1 and named in result.stderr.splitlines()[-1]


def test_the_warning_names_twenty_keys_and_those_that_matter_first(conf):
    lines = [f"someKnob{number}=1" for number in range(300)]
    lines += ["dispatchThrottlingRateInMsg=0", "anonymousUserRole=guest", "brokerPublisherThrottlingMaxByteRate=5"]
    lines += ["authorizationProvider=org.apache.pulsar.broker.authorization.PulsarAuthorizationProvider", "proxyRoles="]
    result = check(conf("webServicePort=0", *lines))
    [warning] = result.stderr.splitlines()
    assert "settings: anonymousUserRole, brokerPublisherThrottlingMaxByteRate, someKnob0," in warning
    assert warning.count("someKnob") == 18 and "284 more" in warning
    assert len(json.loads(result.stdout)["ignoredSettings"]) == 304


@pytest.mark.parametrize("off", ["0", "-1", ""])
def test_zero_minus_one_and_empty_turn_a_limit_off(start_broker, conf, off):
    keys = """backlogQuotaDefaultLimitSecond backlogQuotaDefaultLimitGB ttlDurationDefaultInSeconds maxTenants
        subscriptionExpirationTimeMinutes maxUnackedMessagesPerConsumer maxUnackedMessagesPerSubscription
        maxProducersPerTopic maxConsumersPerTopic maxConsumersPerSubscription maxSubscriptionsPerTopic
        maxTopicsPerNamespace brokerMaxConnections brokerMaxConnectionsPerIp httpMaxRequestSize
        delayedDeliveryMaxDelayInMillis brokerServiceCompactionThresholdInBytes managedLedgerMaxEntriesPerLedger
        managedLedgerMaxLedgerRolloverTimeMinutes managedLedgerMaxSizePerLedgerMbytes""".split()
    evicting = "backlogQuotaDefaultRetentionPolicy=consumer_backlog_eviction"
    broker = start_broker(*conf(evicting, *(f"{key}={off}" for key in keys)))
    consumer = subscribe(broker.client(), "t")
    publish(broker.client(), "t", numbered(range(10)))
    assert len([consumer.receive(15_000) for _ in range(10)]) == backlog(broker, "t") == 10
    assert len(broker.call("GET", f"{TOPICS}/t/internalStats")["ledgers"]) == 1


@pytest.mark.parametrize("policy", ["consumer_backlog_eviction", "producer_exception"])
def test_an_age_quota_of_zero_is_no_limit(broker, client, policy):
    create_subscription(broker, "t")
    broker.call("POST", f"{NAMESPACE}/backlogQuota?backlogQuotaType=message_age", {"limitTime": 0, "policy": policy})
    for _ in range(3):
        publish(client, "t", numbered(range(10)))
    assert backlog(broker, "t") == 30


def test_the_last_line_with_a_key_counts_and_a_line_may_go_on(conf):
    read = json.loads(
        check(conf("superUserRoles=a", "maxTenants=x", "maxTenants=", "superUserRoles=b,\\", " c")).stdout
    )
    assert (read["security"]["superuserRoles"], read["restrictions"]["tenants"]) == (["b", "c"], None)


def test_with_empty_superuser_roles_nobody_is_one(with_tokens):
    broker = with_tokens("superUserRoles=")
    assert [Role(broker, name).status("GET", "/metrics") for name in ["admin", ""]] == [403, 403]


@pytest.mark.parametrize("claim", ["aud", "for"])
def test_a_token_must_be_for_the_audience(with_tokens, claim):
    broker = with_tokens("tokenAudience=prod", f"tokenAudienceClaim={claim}")
    for audience, status in [("prod", 200), (["test", "prod"], 200), ("staging", 401), ([], 401), (None, 401)]:
        assert Role(broker, "admin", token("admin", **{claim: audience})).status("GET", TOPICS) == status


def test_the_role_comes_from_the_claim_that_is_named(with_tokens):
    broker = with_tokens("tokenAuthClaim=who")
    for given, status in [(token("admin"), 401), (token("admin", who="app"), 403), (token("x", who=["admin"]), 200)]:
        assert Role(broker, "admin", given).status("GET", TOPICS) == status


def test_a_proxy_cannot_lend_its_rights_to_its_clients(with_tokens):
    broker = with_tokens()
    headers = {"Authorization": f"Bearer {token('admin')}", "X-Original-Principal": "app"}
    assert broker.request("GET", TOPICS, headers=headers)[0] == 401
    client = RawClient(broker, connect=False)
    client.write(wire.CONNECT, {**connect_fields(token("admin")), 7: "app"})
    client.expect(wire.ERROR)


@pytest.mark.parametrize("gives_roles", [False, True])
def test_a_required_client_certificate_is_required(start_broker, conf, pem, gives_roles):
    lines = ["tlsRequireTrustedClientCertOnConnect=true", f"tlsTrustCertsFilePath={pem}/ca.crt"]
    lines += ["authenticationEnabled=true", f"authenticationProviders={PROVIDER}Tls"] * gives_roles
    secure = Secure(start_broker, pem, *conf(*lines))
    for name in [None, "stranger"]:
        with pytest.raises(OSError):
            secure.request(name, "GET", "/admin/v2/brokers/health")
    assert secure.cli("produce", "t", "-m", "x", check=False).returncode == 1
    assert secure.request("app", "GET", TOPICS)[0] == (403 if gives_roles else 200)


def test_only_the_protocols_and_ciphers_that_are_named_are_offered(start_broker, conf, pem):
    cipher = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
    secure = Secure(start_broker, pem, *conf("tlsProtocols=TLSv1.3", f"webServiceTlsCiphers={cipher},TLS_OTHER"))
    with secure.context().wrap_socket(socket.socket(), server_hostname="localhost") as connection:
        connection.connect(("127.0.0.1", secure.https_port))
        assert connection.cipher()[0] == "ECDHE-RSA-AES128-GCM-SHA256"
    older = secure.context()
    older.maximum_version = ssl.TLSVersion.TLSv1_2
    with older.wrap_socket(socket.socket(), server_hostname="localhost") as connection, pytest.raises(OSError):
        connection.connect(("127.0.0.1", secure.port))


def two(action):
    return lambda client: [action(client), action(client)]


@pytest.mark.parametrize(
    ("line", "forbidden"),
    [
        ("maxProducersPerTopic=1", two(lambda client: client.create_producer("t"))),
        ("maxSameAddressProducersPerTopic=1", two(lambda client: client.create_producer("t"))),
        ("maxConsumersPerTopic=1", two(lambda client: subscribe(client, "t"))),
        ("maxConsumersPerSubscription=1", two(lambda client: subscribe(client, "t"))),
        ("maxSameAddressConsumersPerTopic=1", two(lambda client: subscribe(client, "t"))),
        ("maxSubscriptionsPerTopic=1", lambda client: [subscribe(client, "t", name) for name in "ab"]),
        ("maxTopicsPerNamespace=1", lambda client: [subscribe(client, name) for name in "ab"]),
        ("subscriptionTypesEnabled=Exclusive,Failover", lambda client: subscribe(client, "t")),
        (
            "subscriptionKeySharedEnable=false",
            lambda client: subscribe(client, "t", "s", pulsar.ConsumerType.KeyShared),
        ),
        ("subscriptionTypesEnabled=", lambda client: subscribe(client, "t")),
        ("strictlyVerifySubscriptionName=true", lambda client: subscribe(client, "t", "a/b c")),
        ("maxConsumerMetadataSize=10", lambda client: client.subscribe("t", "s", properties={"key": "8 letter"})),
        ("enablePersistentTopics=false", lambda client: subscribe(client, "t")),
        ("enableNonPersistentTopics=false", lambda client: subscribe(client, "non-persistent://public/default/t")),
        ("encryptionRequireOnProducer=true", lambda client: client.create_producer("t")),
        ("isAllowAutoUpdateSchemaEnabled=false", lambda client: client.create_producer("t", schema=STRING)),
        (
            "isSchemaValidationEnforced=true",
            lambda it: [it.create_producer("t", schema=STRING), it.create_producer("t")],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_restriction_on_clients_applies(start_broker, conf, line, forbidden):
    forbidden(start_broker().client())
    with pytest.raises(pulsar.PulsarException):
        forbidden(start_broker(*conf(line)).client(operation_timeout_seconds=1))


@pytest.mark.parametrize(
    ("line", "call"),
    [
        ("maxTenants=1", ("PUT", "/admin/v2/tenants/acme")),
        ("maxNamespacesPerTenant=1", ("PUT", "/admin/v2/namespaces/public/other")),
        ("maxNumPartitionsPerPartitionedTopic=2", ("PUT", f"{TOPICS}/t/partitions", 3)),
        ("forceDeleteNamespaceAllowed=false", ("DELETE", f"{NAMESPACE}?force=true")),
        ("forceDeleteTenantAllowed=false", ("DELETE", "/admin/v2/tenants/public?force=true")),
        ("httpMaxRequestSize=100", ("PUT", f"{NAMESPACE}/properties", {"a": "x" * 100})),
    ],
)
def test_a_restriction_on_admins_applies(start_broker, conf, line, call):
    assert start_broker().request(*call)[0] == 204
    assert 400 <= start_broker(*conf(line)).request(*call)[0] < 500


def test_policies_on_single_topics_can_be_forbidden(start_broker, conf):
    broker = start_broker(*conf("topicLevelPoliciesEnabled=false"))
    broker.call("PUT", f"{TOPICS}/t")
    assert broker.request("POST", f"{TOPICS}/t/messageTTL?messageTTL=5")[0] == 405
    assert broker.request("POST", f"{NAMESPACE}/messageTTL", 5)[0] == 204


def test_a_replicator_is_exempt_from_the_cap_on_producers_from_one_address(start_broker, conf):
    broker = start_broker(*conf("maxSameAddressProducersPerTopic=1"))
    client = broker.client()
    producers = [client.create_producer("t"), client.create_producer("t", "pulsar.repl.east-->standalone")]
    assert len(broker.stats("t")["publishers"]) == len(producers)


@pytest.mark.parametrize("key", ["brokerMaxConnections", "brokerMaxConnectionsPerIp"])
def test_a_limit_on_connections_applies(start_broker, conf, key):
    broker = start_broker(*conf(f"{key}=2"))
    clients = [RawClient(broker), RawClient(broker)]
    assert b"2 connections" in RawClient(broker, connect=False).expect(wire.ERROR)[3]
    clients.pop().close()
    eventually(lambda: broker.cli("produce", "t", "-m", "x", check=False).returncode == 0)


def test_a_lookup_gives_the_listener_that_it_names(start_broker, conf):
    broker = start_broker(*conf("advertisedListeners=inside:pulsar://127.0.0.1:1,outside:pulsar://127.0.0.1:2"))
    lookup = "/lookup/v2/topic/persistent/public/default/t?listenerName="
    assert broker.call("GET", f"{lookup}outside")["brokerUrl"] == "pulsar://127.0.0.1:2"
    assert broker.request("GET", f"{lookup}beside")[0] == 400
    client = RawClient(broker)
    for name, field, value in [("inside", 1, b"pulsar://127.0.0.1:1"), ("beside", 7, b'no listener named "beside"')]:
        client.write(wire.LOOKUP, {1: "t", 2: 1, 7: name})
        assert value in client.expect(wire.LOOKUP_RESPONSE)[field]
