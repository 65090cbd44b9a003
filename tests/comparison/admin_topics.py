"""Every admin route under a topic, on each kind of topic and with good and bad arguments."""

import json
from contextlib import closing

from target import EARLIEST

S = "/subscription/s"
NO_SUBSCRIPTION = "/subscription/missing"
KINDS = ["plain", "partitioned", "partition", "non-persistent", "missing topic", "missing namespace"]
# In a request these stand for the id of the topic's second message, and for a time after its last.
SECOND, LATER = "SECOND", 4_000_000_000_000

# Tried on every kind of topic: the method, the route, and perhaps a body.
EVERYWHERE = [
    ("PUT", ""),
    ("DELETE", ""),
    ("DELETE", "?force=true"),
    ("GET", "/partitions"),
    ("GET", "/partitions?checkAllowAutoCreation=true"),
    ("PUT", "/partitions", 3),
    ("POST", "/partitions", 3),
    ("DELETE", "/partitions"),
    ("POST", "/createMissedPartitions"),
    ("GET", "/properties"),
    ("PUT", "/properties", {"a": "b"}),
    ("DELETE", "/properties?key=a"),
    ("GET", "/compaction"),
    ("PUT", "/compaction"),
    ("DELETE", "/compaction"),
    ("PUT", "/unload"),
    ("POST", "/trim"),
    ("DELETE", "/truncate"),
    ("POST", "/terminate"),
    ("POST", "/terminate/partitions"),
    ("POST", "/all_subscription/expireMessages/0"),
    ("GET", "/stats"),
    ("GET", "/internalStats"),
    ("GET", "/partitioned-stats"),
    ("GET", "/partitioned-internalStats"),
    ("GET", "/subscriptions"),
    ("GET", "/lastMessageId"),
    ("GET", "/messageid/1"),
    ("GET", "/examinemessage?initialPosition=earliest&messagePosition=2"),
    ("GET", f"/ledger/{SECOND}"),
    ("PUT", "/subscription/new"),
    ("PUT", S),
    ("DELETE", S),
    ("DELETE", f"{S}?force=true"),
    ("GET", f"{S}/properties"),
    ("PUT", f"{S}/properties", {"a": "b"}),
    ("GET", f"{S}/position/1"),
    ("POST", f"{S}/skip/1"),
    ("POST", f"{S}/skip_all"),
    ("POST", f"{S}/expireMessages/0"),
    ("POST", f"{S}/expireMessages", SECOND),
    ("POST", f"{S}/resetcursor", SECOND),
    ("POST", f"{S}/resetcursor", {"ledgerId": -1, "entryId": -1}),
    ("POST", f"{S}/resetcursor/{LATER}"),
]

# Tried on a plain and on a partitioned topic, as are the bad arguments.
ON_STORED_TOPICS = [
    ("GET", "/permissions"),
    ("POST", "/permissions/app", ["produce"]),
    ("DELETE", "/permissions/app"),
    ("DELETE", "/policies"),
    ("PUT", "/backlogSize", SECOND),
    ("POST", f"{S}/analyzeBacklog"),
    ("POST", f"{NO_SUBSCRIPTION}/analyzeBacklog"),
    ("GET", f"{S}/replicatedSubscriptionStatus"),
    ("POST", f"{S}/replicatedSubscriptionStatus", False),
]

# Tried on a plain and on a partitioned topic.
BAD_ARGUMENTS = [
    *(("POST", "/partitions", count) for count in (2, 1, 0, -1, "many", None)),
    ("PUT", "/properties"),
    ("PUT", "/properties", {}),
    ("PUT", "/properties", ["a"]),
    ("DELETE", "/properties"),
    ("POST", "/all_subscription/expireMessages/1000"),
    ("POST", "/all_subscription/expireMessages/soon"),
    ("GET", f"/messageid/{LATER}"),
    ("GET", "/messageid/-1"),
    ("GET", "/messageid/now"),
    ("GET", "/examinemessage"),
    ("GET", "/examinemessage?initialPosition=latest&messagePosition=3"),
    ("GET", "/examinemessage?initialPosition=earliest&messagePosition=0"),
    ("GET", "/examinemessage?initialPosition=earliest&messagePosition=9"),
    ("GET", "/examinemessage?initialPosition=middle"),
    ("GET", "/ledger/1234567/entry/0"),
    ("GET", "/ledger/-1/entry/-1"),
    ("GET", "/ledger/one/entry/0"),
    ("PUT", "/subscription/new", {"ledgerId": -1, "entryId": -1}),
    ("PUT", "/subscription/new", SECOND),
    ("PUT", "/subscription/new", {"ledgerId": 1234567, "entryId": 10}),
    ("PUT", "/subscription/new", b"{"),
    ("PUT", "/subscription/new?replicated=true"),
    ("DELETE", NO_SUBSCRIPTION),
    ("GET", f"{NO_SUBSCRIPTION}/properties"),
    ("PUT", f"{NO_SUBSCRIPTION}/properties", {"a": "b"}),
    ("PUT", f"{S}/properties"),
    ("GET", f"{NO_SUBSCRIPTION}/position/1"),
    *(("GET", f"{S}/position/{position}") for position in (0, -1, 3, 4, "first")),
    ("POST", f"{NO_SUBSCRIPTION}/skip/1"),
    *(("POST", f"{S}/skip/{count}") for count in (0, -1, 9, "all")),
    ("POST", f"{NO_SUBSCRIPTION}/skip_all"),
    ("POST", f"{NO_SUBSCRIPTION}/expireMessages/0"),
    *(("POST", f"{S}/expireMessages/{seconds}") for seconds in (1000, -1, "soon")),
    ("POST", f"{NO_SUBSCRIPTION}/expireMessages", SECOND),
    ("POST", f"{S}/expireMessages"),
    ("POST", f"{S}/expireMessages", {}),
    ("POST", f"{S}/expireMessages", {"ledgerId": 1234567, "entryId": 10}),
    ("POST", f"{NO_SUBSCRIPTION}/resetcursor", SECOND),
    ("POST", f"{S}/resetcursor"),
    ("POST", f"{S}/resetcursor", {}),
    ("POST", f"{S}/resetcursor", {"ledgerId": 1234567, "entryId": 10}),
    ("POST", f"{S}/resetcursor", {"ledgerId": 2**63 - 1, "entryId": 2**63 - 1}),
    ("POST", f"{NO_SUBSCRIPTION}/resetcursor/1"),
    *(("POST", f"{S}/resetcursor/{time}") for time in (0, -1, "now")),
]

# Replies with ids, times or rates. Only their fields' types are compared, and only on these kinds of topic.
TYPES_ONLY = {
    "/backlogSize": ["plain"],
    f"{S}/analyzeBacklog": ["plain"],
    "/stats": [],
    "/internalStats": [],
    "/partitioned-stats": [],
    "/partitioned-internalStats": [],
    "/lastMessageId": ["plain", "partition"],
    "/messageid/": ["plain"],
    "/terminate": ["plain", "partitioned"],
}


class Fixture:
    """A new topic of some kind. Where it can, it has the subscription `s` and three unacknowledged messages."""

    def __init__(self, target, client, namespace, kind):
        self.target, self.consumer, self.second = target, None, (1234567, 1)
        self.stem = f"t{next(target.numbers)}"
        domain = "non-persistent" if kind == "non-persistent" else "persistent"
        name = f"{'public/missing' if kind == 'missing namespace' else namespace}/{self.stem}"
        self.path = self.holder = f"/admin/v2/{domain}/{name}"
        if kind.startswith("missing"):
            return
        if kind == "non-persistent":
            self.consumer = client.subscribe(f"{domain}://{name}", "s")
            return
        if kind != "plain":
            target.call("PUT", f"{self.path}/partitions", 2)
            name, self.holder = f"{name}-partition-0", f"{self.path}-partition-0"
        target.call("PUT", f"{self.path}{S}")
        with closing(client.create_producer(f"{domain}://{name}")) as producer:
            ids = [producer.send(f"m{number}".encode()) for number in range(3)]
        self.second = ids[1].ledger_id(), ids[1].entry_id()
        if kind == "partition":
            self.path = self.holder

    def request(self, method, route, body):
        ledger, entry = self.second
        body = {"ledgerId": ledger, "entryId": entry} if body == SECOND else body
        return self.target.request(method, self.path + route.replace(SECOND, f"{ledger}/entry/{entry}"), body)

    def backlogs(self):
        status, stats, _ = self.target.request("GET", f"{self.holder}/stats?getPreciseBacklog=true")
        if status != 200:
            return "no topic"
        return {name: each["msgBacklog"] for name, each in stats["subscriptions"].items() if name != "__compaction"}

    def close(self):
        if self.consumer:
            self.consumer.close()


def describe(method, route, body):
    return " ".join(
        [method, route, *([] if body is None else [repr(body) if type(body) is bytes else json.dumps(body)])]
    )


def try_route(target, fixture, kind, method, route, body=None):
    name = f"{describe(method, 'TOPIC' + route, body)} ({kind})"
    status, reply, _ = fixture.request(method, route, body)
    kinds = next((kinds for start, kinds in TYPES_ONLY.items() if route.startswith(start)), None)
    seen = {"status": status}
    if status == 200 and kinds is None:
        seen["reply"] = reply
    elif status == 200 and kind in kinds:
        target.observe_fields(name, reply)
    # Expiry and compaction go on after Pulsar has answered.
    is_settled = "expireMessages" not in route and "compaction" not in route
    if method != "GET" and is_settled and kind not in ("non-persistent", "missing namespace"):
        seen["backlogs"] = fixture.backlogs()
    target.observe(name, seen)


def topic_routes(target):
    with closing(target.client()) as client:
        for kind in KINDS:
            namespace = target.new_namespace("routes")
            for case in EVERYWHERE + (ON_STORED_TOPICS + BAD_ARGUMENTS if kind in ("plain", "partitioned") else []):
                with closing(Fixture(target, client, namespace, kind)) as fixture:
                    try_route(target, fixture, kind, *case)


def creating_topics(target):
    namespace = target.new_namespace("creating")
    base = f"/admin/v2/persistent/{namespace}"
    steps = [
        *(("PUT", f"/count{count}/partitions", count) for count in (0, -1, 1, "2", "many", None)),
        ("PUT", "/with-properties", {"a": "b"}),
        ("GET", "/with-properties/properties"),
        ("PUT", "/p/partitions", 2),
        ("PUT", "/p-partition-2"),
        ("PUT", "/p-partition-2/subscription/s"),
        ("GET", "/p-partition-2/partitions?checkAllowAutoCreation=true"),
        ("DELETE", "/p-partition-1"),
        ("GET", "/p/subscriptions"),
        ("PUT", "/p-partition-1"),
        ("PUT", "/orphan-partition-0"),
        ("PUT", "/orphan-partition-1/subscription/s"),
        ("GET", "/orphan-partition-2/partitions?checkAllowAutoCreation=true"),
        ("PUT", "/plain"),
        ("PUT", "/plain-partition-0"),
        ("PUT", "/q-partition-0/partitions", 2),
        ("PUT", "/q-partition-x"),
        ("PUT", "/r-partition-x/partitions", 2),
        ("PUT", "/p-partition-01"),
        ("PUT", "/a%20b"),
        ("PUT", "/c+d"),
        ("PUT", "/e%2Bf"),
        ("PUT", "/caf%C3%A9"),
        ("PUT", "/g%2520h"),
        *(("PUT", f"/plain/subscription/{name}") for name in ["team%252Fbilling", "a%2Fb", "c+d", "e%2Bf", "g%252Bh"]),
        ("PUT", "/plain/subscription/100%25"),
        ("GET", "/plain/subscriptions"),
        ("GET", "/partitioned"),
        ("GET", ""),
    ]
    for method, route, *body in steps:
        status, reply, _ = target.request(method, base + route, *body)
        if isinstance(reply, list):
            reply = sorted(name.split(f"{namespace}/")[-1] for name in reply if "__change_events" not in name)
        seen = {"status": status, "reply": reply} if status == 200 else {"status": status}
        target.observe(describe(method, f"TOPICS{route}", body[0] if body else None), seen)


def statistics(target):
    """The fields of each reply, while a producer and a consumer are connected and a message is unacknowledged."""
    namespace = target.new_namespace("statistics")
    base, query = f"/admin/v2/persistent/{namespace}", "?getEarliestTimeInBacklog=true&subscriptionBacklogSize=true"
    target.call("PUT", f"{base}/p/partitions", 1)
    with closing(target.client()) as client:
        consumer = client.subscribe(f"{namespace}/p", "s", initial_position=EARLIEST)
        producer = client.create_producer(f"{namespace}/p")
        options = {"properties": {"a": "b"}, "partition_key": "k", "ordering_key": "o", "event_timestamp": 1}
        producer.send(b"first")
        producer.send(b"second", **options)
        consumer.acknowledge(consumer.receive(5000))
        consumer.receive(5000)
        for route in ["stats", "internalStats"]:
            target.observe_fields(route, target.call("GET", f"{base}/p-partition-0/{route}{query}"))
            whole = target.call("GET", f"{base}/p/partitioned-{route}{query}")
            # The rest are the fields above once more.
            target.observe_fields(f"partitioned-{route}", {"metadata": whole["metadata"]})
            target.observe(f"partitions in partitioned-{route}", list(whole["partitions"]))
        _, _, headers = target.request("GET", f"{base}/p-partition-0/examinemessage")
        for header in headers:
            if header.lower().startswith("x-pulsar-"):
                target.observe(f"header of a message {header.lower()}", "present")
