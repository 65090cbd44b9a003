"""A broker that asks for tokens, seen as one role; and every route and command, read from the source."""

import base64
import hashlib
import hmac
import json
import re

import pulsar
import raw_client as wire
from harness import ROOT, Broker
from raw_client import RawClient

SECRET = b"the key of the tests, of 32 bytes or more"
SOURCE = ROOT / "broker/src"
METHODS = ["GET", "PUT", "POST", "DELETE"]
AUTHENTICATION_ERROR, AUTHORIZATION_ERROR = 3, 4


def token(role, secret=SECRET, algorithm="HS256", **claims):
    """A JWT made without Ebbline."""

    def text(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    signed = ".".join(text(json.dumps(part).encode()) for part in [{"alg": algorithm}, {"sub": role, **claims}])
    return f"{signed}.{'' if algorithm == 'none' else text(hmac.digest(secret, signed.encode(), hashlib.sha256))}"


def key_file(directory):
    (directory / "secret.key").write_bytes(SECRET)
    return directory / "secret.key"


def connect_fields(token, renews=False):
    return {1: "raw", 4: 21, 10: {1: int(renews)}, **({3: token, 5: "token"} if token else {})}


class Role:
    """Stands in for a `Broker`, with a token on everything that it sends."""

    call, stats = Broker.call, Broker.stats

    def __init__(self, broker, name, given_token=None):
        self.broker, self.name, self.token = broker, name, given_token or token(name)
        self.clients = []

    def request(self, method, path, body=None):
        return self.broker.request(method, path, body, {"Authorization": f"Bearer {self.token}"})

    def status(self, method, path, body=None):
        return self.request(method, path, body)[0]

    def client(self):
        self.clients.append(self.broker.client(authentication=pulsar.AuthenticationToken(self.token)))
        return self.clients[-1]

    def raw(self, renews=False):
        client = RawClient(self.broker, connect=False)
        client.write(wire.CONNECT, connect_fields(self.token, renews))
        client.expect(wire.CONNECTED)
        return client

    def cli(self, *arguments, **options):
        return self.broker.cli(*arguments, "--token", self.token, **options)


def route_patterns():
    """The first argument of every `.route(` but the console's and that for other nodes.

    One that is not understood fails the test.
    """
    sources = {path: path.read_text() for path in SOURCE.glob("admin/**/*.rs") if path.stem not in ("console", "peer")}
    constants = dict(re.findall(r'const (\w+): &str = "(/.*?)";', "".join(sources.values())))
    for path, source in sources.items():
        for call in re.finditer(r"\.route\(\s*(.+?),\s", source):
            before, argument = source[: call.start()], call[1]
            if match := re.fullmatch(r'&at\("(.*)"\)', argument):
                texts = [re.findall(r'let at = .*format!\("(.*)"\)', before)[-1].replace("{route}", match[1])]
            elif match := re.fullmatch(r'(?:&format!\()?"(.*)"\)?', argument):
                texts = [match[1]]
            else:
                assert argument.rsplit("::")[-1] in constants, f"{path.name}: what route is {argument}?"
                texts = [constants[argument.rsplit("::")[-1]]]
            if texts == ["{base}/{route}"]:
                row = r"lacks\(\s*" if path.stem == "absent" else r'has\(\s*"\w+",\s*'
                table = re.findall(row + r'"([\w/]*)",\s*"(\w*)"', sources[SOURCE / "admin/policy_table.rs"])
                texts = [f"{{NAMESPACE}}/{name}" for name, _ in table if name]
                texts += [f"{{TOPIC}}/{name}" for _, name in table if name]
            elif "{base}" in texts[0]:
                bases = re.findall(r"for base in \[(.*?)\]", before)[-1].split(", ")
                texts = [texts[0].replace("base", base, 1) for base in bases]
            for text in texts:
                yield (
                    re.sub(r"{([A-Z_]+)}", lambda name: constants[name[1]], text).replace("{{", "{").replace("}}", "}")
                )


def routes():
    """A path for each route that holds data, on the topic `t` of `public/default`."""
    names = dict(domain="persistent", tenant="public", namespace="default", topic="t", cluster="standalone")
    paths = {re.sub(r"{\*?(\w+)}", lambda name: names.get(name[1], "1"), pattern) for pattern in route_patterns()}
    assert len(paths) > 100
    return sorted(path for path in paths if path != "/" and not path.startswith("/console"))


def commands():
    """Each command's name, number, and required fields by name, each with its tag and a value that fits."""
    names = {"topic": "persistent://public/default/t", "namespace": "public/default"}
    messages = {}
    for name, number, body in re.findall(
        r"^    (\w+)(?: = (\d+))? {(.*?)}", (SOURCE / "wire/commands.rs").read_text(), re.M | re.S
    ):
        fields = messages[name] = {}
        for tag, field, kind in re.findall(r"(\d+) (\w+): (\S+) \[[^]]*required\]", body):
            if kind in messages:
                fields[field] = int(tag), dict(messages[kind].values())
            else:
                fields[field] = int(tag), names.get(field, "s") if kind in ("String", "Vec<u8>", "Bytes") else 1
        if number:
            yield name, int(number), fields
