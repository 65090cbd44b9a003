//! Reading an Avro definition as leniently as Pulsar does, into the form that `apache-avro` compares.
//!
//! Pulsar looks only at structure. Names of records, symbols, logical types and the values of
//! defaults make no difference to it, so they are left out here, and references are expanded.

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::schema::{EnumSchema, FixedSchema, Name, RecordField, RecordFieldOrder, RecordSchema, UnionSchema};
use serde_json::Value;

/// Bounds on a definition with its references expanded.
const TYPES_MAX: usize = 100_000;
const DEPTH_MAX: usize = 100;
const NAME_BYTES_MAX: usize = 8 << 20;
/// Two unions are compared branch by branch.
const BRANCHES_MAX: usize = 1000;

#[derive(Default)]
struct Reader<'a> {
    definitions: HashMap<String, (&'a Value, &'a str)>,
    /// The named types being expanded, outermost first.
    open: Vec<String>,
    types: usize,
    name_bytes: usize,
}

pub fn structure(definition: &Value) -> Result<Schema, String> {
    Reader::default().read(definition, "", 0)
}

fn named(name: &str) -> Name {
    Name { name: name.into(), namespace: None }
}

fn record(fields: Vec<RecordField>) -> Schema {
    let lookup = fields.iter().map(|field| (field.name.clone(), field.position)).collect();
    Schema::Record(RecordSchema {
        name: named("record"),
        aliases: None,
        doc: None,
        fields,
        lookup,
        attributes: Default::default(),
    })
}

fn text<'a>(object: &'a Value, key: &str) -> Result<&'a str, String> {
    object[key].as_str().ok_or_else(|| format!("a type or a field lacks its {key:?}"))
}

impl<'a> Reader<'a> {
    /// Counts a name that is about to be copied.
    fn charge(&mut self, name: &str) -> Result<(), String> {
        self.name_bytes += name.len() + size_of::<String>();
        if self.name_bytes > NAME_BYTES_MAX {
            Err(format!("its names take more than {NAME_BYTES_MAX} bytes"))
        } else {
            Ok(())
        }
    }

    fn read(&mut self, value: &'a Value, namespace: &'a str, depth: usize) -> Result<Schema, String> {
        self.types += 1;
        if self.types > TYPES_MAX || depth > DEPTH_MAX {
            return Err(format!("it has more than {TYPES_MAX} types, or more than {DEPTH_MAX} levels"));
        }
        if let Value::Array(branches) = value {
            if branches.len() > BRANCHES_MAX {
                return Err(format!("a union has more than {BRANCHES_MAX} branches"));
            }
            let branches =
                branches.iter().map(|branch| self.read(branch, namespace, depth + 1)).collect::<Result<_, _>>()?;
            return UnionSchema::new(branches).map(Schema::Union).map_err(|error| error.to_string());
        }
        Ok(match value.as_str().map_or_else(|| text(value, "type"), Ok)? {
            "null" => Schema::Null,
            "boolean" => Schema::Boolean,
            "int" => Schema::Int,
            "long" => Schema::Long,
            "float" => Schema::Float,
            "double" => Schema::Double,
            "bytes" => Schema::Bytes,
            "string" => Schema::String,
            "array" => Schema::array(self.read(&value["items"], namespace, depth + 1)?),
            "map" => Schema::map(self.read(&value["values"], namespace, depth + 1)?),
            "record" | "error" | "enum" | "fixed" => self.read_named(value, namespace, depth)?,
            name => {
                self.charge(namespace).and(self.charge(name))?;
                let found = self
                    .definitions
                    .get(&format!("{namespace}.{name}"))
                    .or_else(|| self.definitions.get(name))
                    .or_else(|| self.definitions.get(&format!(".{name}")));
                let &(definition, namespace) = found.ok_or_else(|| format!("the type {name:?} is not defined"))?;
                self.read_named(definition, namespace, depth)?
            }
        })
    }

    fn read_named(&mut self, value: &'a Value, outer: &'a str, depth: usize) -> Result<Schema, String> {
        let name = text(value, "name")?;
        let (namespace, short) = name.rsplit_once('.').unwrap_or((value["namespace"].as_str().unwrap_or(outer), name));
        let full = format!("{namespace}.{short}");
        self.charge(&full)?;
        self.definitions.insert(full.clone(), (value, outer));
        let (name, attributes) = (named(short), Default::default());
        Ok(match text(value, "type")? {
            "enum" => Schema::Enum(EnumSchema {
                name,
                aliases: None,
                doc: None,
                symbols: Vec::new(),
                default: None,
                attributes,
            }),
            "fixed" => {
                let size = value["size"].as_u64().ok_or("a fixed type lacks its size")? as usize;
                Schema::Fixed(FixedSchema { name, aliases: None, doc: None, size, default: None, attributes })
            }
            // A record within itself is being compared already.
            _ if self.open.contains(&full) => record(Vec::new()),
            _ => {
                self.open.push(full);
                let fields = value["fields"].as_array().ok_or("a record lacks its fields")?.iter().enumerate();
                let fields = fields
                    .map(|(position, field)| self.read_field(field, position, namespace, depth))
                    .collect::<Result<_, _>>()?;
                self.open.pop();
                record(fields)
            }
        })
    }

    fn read_field(
        &mut self,
        field: &'a Value,
        position: usize,
        namespace: &'a str,
        depth: usize,
    ) -> Result<RecordField, String> {
        let name = text(field, "name")?;
        let aliases = field["aliases"].as_array().into_iter().flatten().map(|alias| alias.as_str().unwrap_or_default());
        aliases.clone().chain([name]).try_for_each(|name| self.charge(name))?;
        Ok(RecordField {
            name: name.into(),
            aliases: Some(aliases.map(String::from).collect()),
            default: field.get("default").map(|_| Value::Null),
            schema: self.read(&field["type"], namespace, depth + 1)?,
            doc: None,
            order: RecordFieldOrder::Ascending,
            custom_attributes: Default::default(),
            position,
        })
    }
}
