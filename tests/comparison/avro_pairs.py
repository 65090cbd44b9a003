"""Generated Avro schemas, each followed by a small change of itself, under every strategy."""

import copy
import json
import random
from contextlib import closing

import _pulsar
import pulsar

from target import outcome

STRATEGIES = [
    *(direction + reach for reach in ("", "_TRANSITIVE") for direction in ("BACKWARD", "FORWARD", "FULL")),
    "ALWAYS_COMPATIBLE",
    "ALWAYS_INCOMPATIBLE",
]
PRIMITIVES = {
    "null": None,
    "boolean": True,
    "int": 1,
    "long": 2,
    "float": 1.5,
    "double": 2.5,
    "bytes": "",
    "string": "",
}
# With eight strategies this makes 2,000 pairs, and a third schema after each.
HISTORIES = 250


class Generator:
    def __init__(self, seed):
        self.random, self.names = random.Random(seed), 0

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def record(self, depth):
        fields = [self.field(depth) for _ in range(self.random.randrange(0 if depth else 1, 3))]
        return {"type": "record", "name": self.name("R"), "fields": fields}

    def field(self, depth):
        field = {"name": self.name("f"), "type": self.type(depth + 1)}
        if self.random.random() < 0.5:
            field["default"] = default_for(field["type"])
        return field

    def type(self, depth, within_union=False):
        kinds = ["primitive", "primitive", "enum", "fixed"]
        kinds += ["record", "record", "array", "map", *["union"] * 3 * (not within_union)] * (depth < 3)
        match self.random.choice(kinds):
            case "primitive":
                return self.random.choice(list(PRIMITIVES))
            case "enum":
                return {"type": "enum", "name": self.name("E"), "symbols": ["A", "B"]}
            case "fixed":
                return {"type": "fixed", "name": self.name("F"), "size": 2}
            case "record":
                return self.record(depth)
            case "array":
                return {"type": "array", "items": self.type(depth + 1)}
            case "map":
                return {"type": "map", "values": self.type(depth + 1)}
            case _:
                return [self.type(depth, True) for _ in range(self.random.randrange(1, 4))]

    def changed(self, schema):
        """Now and then the result is not a valid schema, or is the same one in other words."""
        schema = copy.deepcopy(schema)
        for _ in range(self.random.choice([1, 1, 2])):
            holder, key = self.random.choice(list(places({"root": schema}, "root")))
            if key == "root":
                self.change_record(schema)
            else:
                holder[key] = self.change_type(holder[key], schema["name"])
        # Pulsar refuses a default that no longer fits its field, which would end most histories early.
        if self.random.random() < 0.95:
            mend_defaults(schema)
        return schema

    def change_type(self, old, root):
        choose = self.random.choice
        if isinstance(old, list):
            return choose([old[::-1], old[1:] or old, [*old, self.type(2, True)], old[0], choose(list(PRIMITIVES))])
        if isinstance(old, str) or self.random.random() < 0.2:
            annotated = {"type": old, "logicalType": "date"} if isinstance(old, str) else old
            numbers = ["int", "long", "float", "double", "string", "bytes"]
            return choose([choose(numbers), ["null", old], [old, choose(numbers)], ["null", root], annotated])
        match old["type"]:
            case "record":
                self.change_record(old)
            case "enum":
                choose([self.rename, lambda it: it["symbols"].append("C"), lambda it: it.update(symbols=["A"])])(old)
            case "fixed":
                choose([self.rename, lambda it: it.update(size=3)])(old)
            case _:
                old["doc"] = "only words"
        return old

    def rename(self, named):
        change = self.random.choice(["alias", "alias", "name", "namespace"])
        if change == "namespace":
            named["namespace"] = "other"
            return
        if change == "alias":
            named["aliases"] = [named["name"]]
        named["name"] = self.name("N")

    def change_record(self, record):
        fields = record["fields"]
        field = self.random.choice(fields) if fields else None
        match self.random.choice(
            ["add", "add", "rename"] + ["drop", "rename field", "default", "order"] * bool(fields)
        ):
            case "add":
                fields.append(self.field(2))
            case "rename":
                self.rename(record)
            case "drop":
                fields.remove(field)
            case "rename field":
                self.rename(field)
            case "default" if "default" in field:
                del field["default"]
            case "default":
                field["default"] = self.random.choice([default_for(field["type"]), None])
            case "order":
                fields.reverse()


def places(holder, key):
    """Each place in a schema that holds a type."""
    yield holder, key
    schema = holder[key]
    if isinstance(schema, list):
        for index in range(len(schema)):
            yield from places(schema, index)
    elif isinstance(schema, dict):
        for field in schema.get("fields", []):
            yield from places(field, "type")
        for inner in {"items", "values"} & set(schema):
            yield from places(schema, inner)


def default_for(schema):
    if isinstance(schema, list):
        return default_for(schema[0])
    if isinstance(schema, str):
        return PRIMITIVES.get(schema)
    if schema["type"] == "record":
        return {field["name"]: default_for(field["type"]) for field in schema["fields"]}
    return {"enum": "A", "fixed": "ab", "array": [], "map": {}, **PRIMITIVES}.get(schema["type"])


def mend_defaults(schema):
    for holder, key in list(places({"root": schema}, "root")):
        if key == "type" and "default" in holder:
            holder["default"] = default_for(holder["type"])


def history(seed):
    generator = Generator(seed)
    first = generator.record(0)
    second = generator.changed(first)
    return first, second, generator.changed(generator.random.choice([first, second]))


class Definition(pulsar.schema.Schema):
    """Gives the broker a definition that the client has not looked at."""

    def __init__(self, definition):
        super().__init__(bytes, _pulsar.SchemaType.AVRO, definition, "generated")

    def encode(self, data):
        return data

    def decode(self, data):
        return data


def avro_pairs(target):
    """Each schema after the first is tried by a consumer, then by a producer. Then the versions are counted."""
    with closing(target.client(operation_timeout_seconds=1)) as client:
        for strategy in STRATEGIES:
            namespace = target.new_namespace("avro")
            target.call("PUT", f"/admin/v2/namespaces/{namespace}/schemaCompatibilityStrategy", strategy)
            for seed in range(HISTORIES):
                topic, routes = f"{namespace}/t{seed}", f"/admin/v2/schemas/{namespace}/t{seed}"
                first, *later = history(f"{strategy} {seed}")
                posted = {"type": "AVRO", "schema": json.dumps(first), "properties": {}}
                seen = [target.request("POST", f"{routes}/schema", posted)[0]]
                for definition in later if seen == [200] else []:
                    options = {"topic": topic, "schema": Definition(definition)}
                    seen.append(outcome(lambda o=options: client.subscribe(subscription_name="s", **o)))
                    seen.append(outcome(lambda o=options: client.create_producer(**o)))
                seen.append(len(target.call("GET", f"{routes}/schemas")["getSchemaResponses"]))
                target.observe(f"Avro history {strategy} {seed}", " ".join(map(str, seen)))
