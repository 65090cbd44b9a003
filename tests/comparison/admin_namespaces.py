"""The admin routes of the cluster, tenants, namespaces and schemas. Each list is one story, told in order."""

import json
from contextlib import closing

from admin_topics import describe

from target import without_system_topics

HERE = {"allowedClusters": ["standalone"]}
N = "/admin/v2/namespaces/acme/apps"
MISSING = "/admin/v2/namespaces/acme/missing"
RATE = {"standalone": {"dispatchThrottlingRateInMsg": 10, "dispatchThrottlingRateInByte": -1, "ratePeriodInSecond": 1}}

# Their replies hold addresses and versions, so only the fields' types are compared.
ABOUT_THE_BROKER = [
    "/admin/v2/brokers",
    "/admin/v2/brokers/health",
    "/admin/v2/brokers/ready",
    "/admin/v2/brokers/version",
    "/admin/v2/brokers/leaderBroker",
    "/admin/v2/brokers/standalone",
    "/admin/v2/brokers/elsewhere",
    "/admin/v2/clusters",
    "/admin/v2/clusters/standalone",
    "/admin/v2/clusters/elsewhere",
    "/admin/v2/tenants",
    "/lookup/v2/topic/persistent/public/default/t",
    "/lookup/v2/topic/persistent/public/default/t?listenerName=nowhere",
    "/lookup/v2/topic/non-persistent/public/default/t",
    "/lookup/v2/topic/persistent/public/missing/t",
    "/lookup/v2/topic/eternal/public/default/t",
    "/lookup/v2/topic/persistent/public/default/t/bundle",
    *(f"/admin/v2/brokers/{route}" for route in ("backlog-quota-check", "configuration/values")),
    *(f"/admin/v2/clusters/{name}/failureDomains" for name in ("standalone", "elsewhere")),
    "/admin/v2/broker-stats/load-report",
    "/admin/v2/resourcegroups",
]

TENANTS = [
    ("GET", "/admin/v2/tenants/acme"),
    ("POST", "/admin/v2/tenants/acme", HERE),
    ("DELETE", "/admin/v2/tenants/acme"),
    ("GET", "/admin/v2/namespaces/acme"),
    ("PUT", N),
    ("PUT", "/admin/v2/tenants/acme", {"adminRoles": ["boss"], **HERE}),
    ("PUT", "/admin/v2/tenants/acme", HERE),
    ("GET", "/admin/v2/tenants/acme"),
    ("POST", "/admin/v2/tenants/acme", {"adminRoles": ["chief"], **HERE}),
    ("GET", "/admin/v2/tenants/acme"),
    ("POST", "/admin/v2/tenants/acme", {"allowedClusters": ["elsewhere"]}),
    ("POST", "/admin/v2/tenants/acme"),
    ("PUT", "/admin/v2/tenants/no-body"),
    ("PUT", "/admin/v2/tenants/no-clusters", {"adminRoles": []}),
    ("PUT", "/admin/v2/tenants/far", {"allowedClusters": ["elsewhere"]}),
    ("PUT", "/admin/v2/tenants/bad%20name", HERE),
    ("PUT", "/admin/v2/tenants/bad-body", b"{"),
    ("PUT", "/admin/v2/tenants/brief", HERE),
    ("PUT", "/admin/v2/namespaces/brief/apps"),
    ("DELETE", "/admin/v2/tenants/brief"),
    ("DELETE", "/admin/v2/tenants/brief?force=true"),
    ("GET", "/admin/v2/tenants/brief"),
]

UNDER_A_NAMESPACE = [
    ("GET", "/topics"),
    ("GET", "/topics?mode=ALL"),
    ("GET", "/topics?mode=NON_PERSISTENT"),
    ("GET", "/topics?mode=SOME"),
    ("GET", "/properties"),
    ("PUT", "/properties", {"a": "1", "b": "2"}),
    ("PUT", "/properties"),
    ("PUT", "/property/c/x%20y"),
    ("GET", "/property/c"),
    ("GET", "/property/missing"),
    ("DELETE", "/property/c"),
    ("DELETE", "/property/missing"),
    ("GET", "/properties"),
    ("DELETE", "/properties"),
    ("GET", "/properties"),
    ("GET", "/replication"),
    ("POST", "/replication", ["standalone"]),
    ("POST", "/replication", ["elsewhere"]),
    ("POST", "/replication", []),
    ("POST", "/replication", "standalone"),
    ("POST", "/permissions/app", ["produce", "functions", "sources", "sinks", "packages"]),
    ("POST", "/permissions/reader", ["consume"]),
    ("POST", "/permissions/other", ["fly"]),
    ("POST", "/permissions/other"),
    ("GET", "/permissions"),
    ("DELETE", "/permissions/app"),
    ("DELETE", "/permissions/nobody"),
    ("GET", "/permissions"),
    *(("POST", "/permissions/subscription/s", roles) for roles in (["a"], ["b"])),
    ("GET", "/permissions/subscription"),
    *(("DELETE", f"/permissions/s/{role}") for role in ("a", "b")),
    ("GET", "/permissions/subscription"),
    ("DELETE", "/removeOffloadPolicies"),
    ("POST", "/migration", False),
    ("POST", "/clearBacklog"),
    ("POST", "/clearBacklog/s"),
    ("POST", "/clearBacklog/missing"),
    ("POST", "/unsubscribe/s"),
    ("POST", "/unsubscribe/missing"),
    ("PUT", "/unload"),
]

NAMESPACES = [
    ("PUT", N),
    ("PUT", N),
    ("PUT", "/admin/v2/namespaces/acme/bad%20name"),
    ("PUT", "/admin/v2/namespaces/acme/bad-body", b"{"),
    ("GET", "/admin/v2/namespaces/acme"),
    ("GET", MISSING),
    ("DELETE", MISSING),
    ("PUT", "/admin/v2/persistent/acme/apps/t/subscription/s"),
    *((method, base + route, *body) for base in (N, MISSING) for method, route, *body in UNDER_A_NAMESPACE),
    *(
        ("GET", f"/admin/v2/{domain}/{namespace}{route}")
        for domain in ("persistent", "non-persistent")
        for namespace in ("acme/apps", "acme/missing", "missing/apps")
        for route in ("", "/partitioned")
    ),
    ("DELETE", N),
    ("DELETE", f"{N}?force=true"),
    ("GET", N),
]

# What the body of a new namespace may set.
NEW_NAMESPACES = {
    "properties": {"team": "billing"},
    "auth_policies": {"namespace_auth": {"app": ["produce"]}},
    "message_ttl_in_seconds": 60,
    "max_producers_per_topic": -1,
    "retention_policies": {"retentionTimeInMinutes": 10, "retentionSizeInMB": 5},
    "schema_validation_enforced": True,
    "is_allow_auto_update_schema": False,
    "replication_clusters": ["elsewhere"],
    "encryption_required": True,
    "subscription_auth_mode": "Prefix",
    "subscription_types_enabled": ["Shared"],
    "max_topics_per_namespace": 5,
    "max_subscriptions_per_topic": 5,
    "topicDispatchRate": RATE,
}


def record(kind, *fields):
    schema = {
        "type": "record",
        "name": "R",
        "fields": [dict(zip(("name", "type", "default"), f, strict=False)) for f in fields],
    }
    return {"type": kind, "schema": json.dumps(schema), "properties": {}}


def plain(kind, schema=""):
    return {"type": kind, "schema": schema, "properties": {}}


FIRST, SECOND = record("AVRO", ("id", "int")), record("AVRO", ("id", "int"), ("label", "string", ""))
UNFIT = record("AVRO", ("id", "string"))
RESPACED = {**FIRST, "schema": FIRST["schema"].replace(": ", ":")}
KEY_AND_VALUE = {
    "type": "KEY_VALUE",
    "schema": json.dumps({"key": "", "value": json.loads(FIRST["schema"])}),
    "properties": {"key.schema.type": "STRING", "value.schema.type": "AVRO", "kv.encoding.type": "INLINE"},
}
SCHEMAS = [
    *(("GET", f"t/{route}") for route in ("schema", "schema/0", "schemas")),
    ("POST", "t/compatibility", FIRST),
    ("POST", "t/version", FIRST),
    *(
        ("POST", "t/schema", schema)
        for schema in (FIRST, FIRST, RESPACED, SECOND, UNFIT, record("JSON", ("id", "int")))
    ),
    *(("GET", f"t/{route}") for route in ("schema", "schema/0", "schema/9", "schema/-1", "schema/last", "schemas")),
    *(("GET", f"{topic}/metadata") for topic in ("t", "none")),
    *(("POST", "t/version", schema) for schema in (FIRST, RESPACED, SECOND, UNFIT, plain("AVRO", "{"))),
    *(("POST", "t/compatibility", schema) for schema in (FIRST, UNFIT, plain("AVRO", "{"))),
    ("DELETE", "t/schema"),
    *(("GET", f"t/{route}") for route in ("schema", "schema/0", "schemas")),
    ("POST", "t/schema", UNFIT),
    ("DELETE", "t/schema?force=true"),
    ("DELETE", "none/schema"),
    ("POST", "kv/schema", KEY_AND_VALUE),
    *(
        ("POST", f"odd{number}/schema", schema)
        for number, schema in enumerate(
            [
                record("JSON", ("id", "strng")),
                record("PROTOBUF", ("id", "strng")),
                record("AVRO", ("id", "int"), ("id", "long")),
                plain("JSON", '{"type": "object", "properties": {}}'),
                plain("AVRO", '["null", "int"]'),
                plain("JSON", '["null", "int"]'),
                plain("AVRO", '"int"'),
                plain("AVRO"),
                plain("STRING"),
                plain("STRING", "null"),
                plain("STRING", "text"),
                plain("INT32"),
                plain("INT32", "{}"),
                plain("BYTES"),
                plain("NONE"),
                plain("AUTO_CONSUME"),
                plain("PROTOBUF_NATIVE", "{}"),
                plain("ROUND"),
                None,
            ]
        )
    ),
]


def tidy(reply):
    """Without what differs from run to run: the order of sets, and times."""
    if isinstance(reply, list):
        return without_system_topics(reply) if all(isinstance(item, str) for item in reply) else list(map(tidy, reply))
    if isinstance(reply, dict):
        return {key: "a time" if key == "timestamp" else tidy(value) for key, value in reply.items()}
    return reply


def tell(target, steps, base=""):
    told = {}
    for method, path, *body in steps:
        name = describe(method, path, body[0] if body else None)
        told[name] = told.get(name, 0) + 1
        status, reply, _ = target.request(method, base + path, *body)
        seen = {"status": status, "reply": tidy(reply)} if status in (200, 202) else {"status": status}
        target.observe(name + f" (time {told[name]})" * (told[name] > 1), seen)


def cluster_routes(target):
    for path in ABOUT_THE_BROKER:
        status, reply, _ = target.request("GET", path)
        target.observe(f"GET {path}", {"status": status})
        target.observe_fields(f"GET {path}", reply if status == 200 else None)


def namespace_routes(target):
    tell(target, TENANTS + NAMESPACES)
    for key, value in NEW_NAMESPACES.items():
        path = f"/admin/v2/namespaces/acme/{key}"
        status = target.request("PUT", path, {key: value})[0]
        stored = target.call("GET", path).get(key) if status == 204 else None
        target.observe(f"a new namespace with {key}", {"status": status, "then": stored})
    namespace = target.new_namespace("described")
    description = target.call("GET", f"/admin/v2/namespaces/{namespace}")
    target.observe_fields("NAMESPACE", description)
    status = target.request("PUT", f"/admin/v2/namespaces/{namespace}-copy", description)[0]
    target.observe("a new namespace with the description of another", status)


def schema_routes(target):
    namespace = target.new_namespace("schemas")
    with closing(target.client()) as client:
        client.create_producer(f"{namespace}/t")
    tell(target, SCHEMAS, f"/admin/v2/schemas/{namespace}/")
    tell(target, [("GET", "missing/t/schema"), ("POST", "missing/t/schema", FIRST)], "/admin/v2/schemas/public/")
