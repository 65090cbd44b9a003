//! Reading a definition, and refusing those that Pulsar refuses.

use std::collections::HashMap;
use std::io::BufReader;

use json_comments::CommentSettings;
use serde_json::Value;

use super::{Field, Name, PRIMITIVES, Primitive, Properties, Schema, Shape, Type, TypeId, repeated};

/// Bounds on a definition with its references expanded.
const TYPES_MAX: usize = 100_000;
const DEPTH_MAX: usize = 100;
const NAME_BYTES_MAX: usize = 8 << 20;
/// Two unions are compared branch by branch.
const BRANCHES_MAX: usize = 1000;

const TYPE_KEYS: &[&str] =
    &["type", "name", "namespace", "doc", "aliases", "fields", "symbols", "items", "values", "size"];
const FIELD_KEYS: &[&str] = &["name", "type", "doc", "aliases", "default", "order"];

type Result<T> = std::result::Result<T, String>;

#[derive(Default)]
struct Parser {
    /// `None` for a named type that has been used, and not defined yet.
    types: Vec<Option<Type>>,
    named: HashMap<String, TypeId>,
    name_bytes: usize,
}

/// The size of a definition with its references expanded, as clients expand them.
#[derive(Default)]
struct Expanded {
    types: usize,
    name_bytes: usize,
}

impl Schema {
    pub fn parse(definition: &[u8]) -> Result<Schema> {
        // Avro's Java library allows comments, and definitions often start with a licence.
        let uncommented = BufReader::new(CommentSettings::c_style().strip_comments(definition));
        let json: Value = serde_json::from_reader(uncommented).map_err(|error| format!("it is not JSON: {error}"))?;
        let mut parser = Parser::default();
        let root = parser.read(&json, "")?;
        if let Some((name, _)) = parser.named.iter().find(|(_, id)| parser.types[**id].is_none()) {
            return Err(format!("the type {name:?} is not defined"));
        }
        let schema = Schema { types: parser.types.into_iter().flatten().collect(), root };
        schema.check_unions()?;
        schema.check_size(root, &mut Vec::new(), &mut Expanded::default())?;
        Ok(schema)
    }

    fn check_unions(&self) -> Result<()> {
        for each in &self.types {
            let Shape::Union(branches) = &each.shape else { continue };
            if branches.iter().any(|&branch| matches!(self.shape(branch), Shape::Union(_))) {
                return Err("a union is directly within a union".into());
            }
            if let Some(label) = repeated(branches.iter().map(|&branch| self.shape(branch).label())) {
                return Err(format!("a union has {label:?} twice"));
            }
        }
        Ok(())
    }

    /// `path` leads from the root to `id`.
    fn check_size(&self, id: TypeId, path: &mut Vec<TypeId>, size: &mut Expanded) -> Result<()> {
        size.types += 1;
        if size.types > TYPES_MAX || path.len() > DEPTH_MAX {
            return Err(format!("it has more than {TYPES_MAX} types, or more than {DEPTH_MAX} levels"));
        }
        if let Shape::Record(_, fields) = self.shape(id) {
            size.name_bytes += fields.iter().map(|field| field.name.len()).sum::<usize>();
        }
        if size.name_bytes > NAME_BYTES_MAX {
            return Err(format!("its names take more than {NAME_BYTES_MAX} bytes"));
        }
        if !path.contains(&id) {
            path.push(id);
            for part in self.shape(id).parts() {
                self.check_size(part, path, size)?;
            }
            path.pop();
        }
        Ok(())
    }
}

fn text<'a>(object: &'a Value, key: &str) -> Result<&'a str> {
    object[key].as_str().ok_or_else(|| format!("a type or a field lacks its {key:?}"))
}

fn texts<'a>(list: &'a Value, what: &str) -> Result<Vec<&'a str>> {
    let texts = list.as_array().and_then(|items| items.iter().map(Value::as_str).collect());
    texts.ok_or_else(|| format!("{what:?} must be a list of names"))
}

fn aliases(object: &Value) -> Result<Vec<&str>> {
    object.get("aliases").map_or(Ok(Vec::new()), |list| texts(list, "aliases"))
}

fn properties(object: &Value, reserved: &[&str]) -> Properties {
    let others = object.as_object().into_iter().flatten().filter(|(key, _)| !reserved.contains(&key.as_str()));
    others.map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn primitive(name: &str) -> Option<Primitive> {
    PRIMITIVES.iter().find(|(known, _)| *known == name).map(|(_, primitive)| *primitive)
}

/// Pulsar allows `$`, which Java puts in the names of inner classes.
fn check_name(name: &str) -> Result<&str> {
    let is_allowed = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
    if name.starts_with(|c: char| !c.is_numeric()) && name.chars().all(is_allowed) {
        Ok(name)
    } else {
        Err(format!("{name:?} is not a valid name"))
    }
}

fn namespace_of(full: &str) -> &str {
    full.rsplit_once('.').map_or("", |(namespace, _)| namespace)
}

impl Parser {
    fn add(&mut self, shape: Shape, properties: Properties) -> TypeId {
        self.types.push(Some(Type { shape, properties }));
        self.types.len() - 1
    }

    /// A long namespace is copied for every name in it, so the copies are counted.
    fn qualify(&mut self, name: &str, namespace: &str) -> Result<String> {
        self.name_bytes += namespace.len() + name.len();
        if self.name_bytes > NAME_BYTES_MAX {
            return Err(format!("its names take more than {NAME_BYTES_MAX} bytes"));
        }
        Ok(if name.contains('.') || namespace.is_empty() {
            name.strip_prefix('.').unwrap_or(name).into()
        } else {
            format!("{namespace}.{name}")
        })
    }

    /// The place of a named type, which may be defined later.
    fn place_of(&mut self, full: String) -> TypeId {
        *self.named.entry(full).or_insert_with(|| {
            self.types.push(None);
            self.types.len() - 1
        })
    }

    fn defined(&self, full: &str) -> Option<TypeId> {
        self.named.get(full).copied().filter(|&id| self.types[id].is_some())
    }

    /// Its recursion is bounded by the depth to which JSON is parsed.
    fn read(&mut self, json: &Value, namespace: &str) -> Result<TypeId> {
        if let Value::Array(branches) = json {
            if branches.len() > BRANCHES_MAX {
                return Err(format!("a union has more than {BRANCHES_MAX} branches"));
            }
            let branches = branches.iter().map(|branch| self.read(branch, namespace)).collect::<Result<_>>()?;
            return Ok(self.add(Shape::Union(branches), Properties::new()));
        }
        let kind = json.as_str().map_or_else(|| text(json, "type"), Ok)?;
        let shape = match (primitive(kind), kind) {
            (Some(primitive), _) => Shape::Primitive(primitive),
            (_, "array") if json.is_object() => Shape::Array(self.read(&json["items"], namespace)?),
            (_, "map") if json.is_object() => Shape::Map(self.read(&json["values"], namespace)?),
            (_, "record" | "error" | "enum" | "fixed") if json.is_object() => {
                return self.define(kind, json, namespace);
            }
            (_, name) => {
                let full = self.qualify(name, namespace)?;
                return Ok(self.defined(&full).or(self.defined(name)).unwrap_or_else(|| self.place_of(full)));
            }
        };
        Ok(self.add(shape, properties(json, TYPE_KEYS)))
    }

    fn read_name(&mut self, json: &Value, outer: &str) -> Result<Name> {
        let full = self.qualify(text(json, "name")?, json["namespace"].as_str().unwrap_or(outer))?;
        for part in full.split('.') {
            check_name(part)?;
        }
        if primitive(&full).is_some() {
            return Err(format!("a type cannot be named {full:?}"));
        }
        let aliases = aliases(json)?.into_iter().map(|alias| self.qualify(alias, namespace_of(&full)));
        Ok(Name { aliases: aliases.collect::<Result<_>>()?, full })
    }

    fn define(&mut self, kind: &str, json: &Value, outer: &str) -> Result<TypeId> {
        let name = self.read_name(json, outer)?;
        let (full, mut properties) = (name.full.clone(), properties(json, TYPE_KEYS));
        let shape = match kind {
            "enum" => {
                properties.remove("default");
                Shape::Enum(name, read_symbols(json)?)
            }
            "fixed" => Shape::Fixed(name, json["size"].as_u64().ok_or("a fixed type lacks its size")?),
            _ => Shape::Record(name, Vec::new()),
        };
        let id = self.place_of(full.clone());
        match (self.types[id].as_ref().map(|earlier| &earlier.shape), &shape) {
            (None, _) => self.types[id] = Some(Type { shape, properties }),
            (Some(Shape::Enum(_, earlier)), Shape::Enum(_, symbols)) if earlier == symbols => {}
            (Some(Shape::Fixed(_, earlier)), Shape::Fixed(_, size)) if earlier == size => {}
            (Some(_), _) => return Err(format!("the type {full:?} is defined twice")),
        }
        // Only now, since a record's fields may use the record.
        if matches!(kind, "record" | "error") {
            let read = self.read_fields(json, namespace_of(&full))?;
            if let Some(Type { shape: Shape::Record(_, fields), .. }) = &mut self.types[id] {
                *fields = read;
            }
        }
        Ok(id)
    }

    fn read_fields(&mut self, record: &Value, namespace: &str) -> Result<Vec<Field>> {
        let mut fields = Vec::new();
        for json in record["fields"].as_array().ok_or("a record lacks its fields")? {
            let order = json.get("order").map_or(Ok("ascending"), |_| text(json, "order"))?.to_lowercase();
            if !["ascending", "descending", "ignore"].contains(&order.as_str()) {
                return Err(format!("{order:?} is not an order"));
            }
            let type_id = self.read(&json["type"], namespace)?;
            fields.push(Field {
                name: check_name(text(json, "name")?)?.into(),
                aliases: aliases(json)?.into_iter().map(String::from).collect(),
                default: json.get("default").map(|default| self.read_default(default, type_id)).transpose()?,
                properties: properties(json, FIELD_KEYS),
                type_id,
                order,
            });
        }
        match repeated(fields.iter().map(|field| field.name.as_str())) {
            Some(name) => Err(format!("a record has the field {name:?} twice")),
            None => Ok(fields),
        }
    }

    /// A default is not checked until it is needed, except that a number may be given as text.
    fn read_default(&self, default: &Value, type_id: TypeId) -> Result<Value> {
        let shape = self.types[type_id].as_ref().map(|known| &known.shape);
        match (shape, default.as_str()) {
            (Some(Shape::Primitive(Primitive::Float | Primitive::Double)), Some(text)) => {
                let number: f64 = text.trim().parse().map_err(|_| format!("the default {text:?} is not a number"))?;
                // JSON has no number for "NaN" or "Infinity", and only its being a number matters.
                Ok(if number.is_finite() { number } else { f64::MAX }.into())
            }
            _ => Ok(default.clone()),
        }
    }
}

fn read_symbols(json: &Value) -> Result<Vec<String>> {
    let symbols = texts(&json["symbols"], "symbols")?;
    if let Some(symbol) = repeated(symbols.iter().copied()) {
        return Err(format!("an enum has the symbol {symbol:?} twice"));
    }
    if let Some(default) = json["default"].as_str().filter(|default| !symbols.contains(default)) {
        return Err(format!("an enum's default {default:?} is not one of its symbols"));
    }
    symbols.into_iter().map(|symbol| check_name(symbol).map(String::from)).collect()
}
