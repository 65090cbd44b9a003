"""A broker under comparison, Pulsar or Ebbline, and what a scenario has observed of it."""

import itertools
import json
import time
import urllib.error
import urllib.request

import pulsar
from harness import HTTP

SILENT = pulsar.FileLogger(pulsar.LoggerLevel.Error, "/dev/null")
EARLIEST = pulsar.InitialPosition.Earliest
JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "list", dict: "object"}


class Target:
    def __init__(self, url, admin_url, policy_lag_seconds=0):
        self.url, self.admin_url = url, admin_url
        # How long a policy may take to come into force after it was answered.
        self.policy_lag_seconds = policy_lag_seconds
        self.observed, self.paths = {}, set()
        self.numbers = itertools.count()

    def observe(self, name, value):
        assert name not in self.observed, f"{name} was observed twice"
        self.observed[name] = json.loads(json.dumps(value))

    def observe_fields(self, name, reply):
        for path, kind in field_types(reply).items():
            self.observe(f"field {name} {path}", kind)

    def client(self, **options):
        return pulsar.Client(self.url, logger=SILENT, **{"operation_timeout_seconds": 5, **options})

    def request(self, method, path, body=None, content_type="application/json"):
        """The status, the reply (as JSON where it is JSON) and its headers. Bytes are sent as they are."""
        self.paths.add(path.split("?")[0])
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(self.admin_url + path, data, {"Content-Type": content_type}, method=method)
        try:
            response = HTTP.open(request, timeout=20)
        except urllib.error.HTTPError as refusal:
            response = refusal
        except TimeoutError:
            return "no answer", None, {}
        with response:
            text = response.read().decode(errors="replace")
        try:
            return response.status, json.loads(text), response.headers
        except ValueError:
            return response.status, text or None, response.headers

    def call(self, method, path, body=None):
        status, reply, _ = self.request(method, path, body)
        assert status in (200, 204), f"{method} {path}: {status} {reply}"
        return reply

    def new_namespace(self, stem):
        """Both brokers get the same names, because they run the same scenarios in the same order."""
        name = f"public/{stem}{next(self.numbers)}"
        self.call("PUT", f"/admin/v2/namespaces/{name}", {"bundles": {"numBundles": 1}})
        return name

    def topics_in(self, namespace):
        return without_system_topics(self.call("GET", f"/admin/v2/persistent/{namespace}"))


def without_system_topics(names):
    """Pulsar keeps topic policies in a topic of its own, which comes and goes."""
    return sorted(name for name in names if "__change_events" not in name)


def outcome(action):
    """The name of the client's error, or "ok". What the action opened is closed again."""
    try:
        result = action()
    except pulsar.PulsarException as error:
        return type(error).__name__
    if hasattr(result, "close"):
        result.close()
    return "ok"


def settled(look, expected, seconds=5):
    """What `look` gives once it is `expected`, or after waiting for that in vain."""
    deadline = time.monotonic() + seconds
    while (seen := look()) != expected and time.monotonic() < deadline:
        time.sleep(0.02)
    return seen


def field_types(value, path=""):
    """The JSON type of every field, by its path. A list stands for its first item, and null for absence."""
    if value is None:
        return {}
    types = {path or ".": JSON_TYPES[type(value)]}
    if isinstance(value, dict):
        for key, inner in value.items():
            types |= field_types(inner, f"{path}.{key}")
    elif isinstance(value, list) and value:
        types |= field_types(value[0], f"{path}[]")
    return types
