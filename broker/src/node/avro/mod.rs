//! Avro schemas as Pulsar judges them: whether one is valid, whether two are the same, and whether
//! one can read what another wrote.
//!
//! Pulsar asks Avro's Java library, so that library's answers are the right ones, also where they
//! depart from Avro's specification. Rust's Avro crates answer differently for aliases and unions.

mod defaults;
mod parse;
mod resolve;
mod same;

use std::collections::BTreeMap;

use serde_json::Value;

/// A type's place in [`Schema::types`]. A named type is there once, however often it is used.
type TypeId = usize;
/// Attributes that Avro itself gives no meaning, such as `logicalType`.
type Properties = BTreeMap<String, Value>;

pub struct Schema {
    types: Vec<Type>,
    root: TypeId,
}

struct Type {
    shape: Shape,
    properties: Properties,
}

enum Shape {
    Primitive(Primitive),
    Record(Name, Vec<Field>),
    Enum(Name, Vec<String>),
    Fixed(Name, u64),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
}

#[derive(Clone, Copy, PartialEq)]
enum Primitive {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
}

const PRIMITIVES: [(&str, Primitive); 8] = [
    ("null", Primitive::Null),
    ("boolean", Primitive::Boolean),
    ("int", Primitive::Int),
    ("long", Primitive::Long),
    ("float", Primitive::Float),
    ("double", Primitive::Double),
    ("bytes", Primitive::Bytes),
    ("string", Primitive::String),
];

/// Both include their namespaces.
struct Name {
    full: String,
    aliases: Vec<String>,
}

struct Field {
    name: String,
    aliases: Vec<String>,
    type_id: TypeId,
    default: Option<Value>,
    order: String,
    properties: Properties,
}

impl Schema {
    fn shape(&self, id: TypeId) -> &Shape {
        &self.types[id].shape
    }

    pub fn is_union(&self) -> bool {
        matches!(self.shape(self.root), Shape::Union(_))
    }
}

impl Shape {
    fn name(&self) -> Option<&Name> {
        match self {
            Shape::Record(name, _) | Shape::Enum(name, _) | Shape::Fixed(name, _) => Some(name),
            _ => None,
        }
    }

    /// What tells it from the other branches of a union.
    fn label(&self) -> &str {
        match self {
            Shape::Primitive(primitive) => PRIMITIVES[*primitive as usize].0,
            Shape::Record(name, _) | Shape::Enum(name, _) | Shape::Fixed(name, _) => &name.full,
            Shape::Array(_) => "array",
            Shape::Map(_) => "map",
            Shape::Union(_) => "union",
        }
    }

    /// The types directly within it.
    fn parts(&self) -> Vec<TypeId> {
        match self {
            Shape::Record(_, fields) => fields.iter().map(|field| field.type_id).collect(),
            Shape::Array(inner) | Shape::Map(inner) => vec![*inner],
            Shape::Union(branches) => branches.clone(),
            Shape::Primitive(_) | Shape::Enum(..) | Shape::Fixed(..) => Vec::new(),
        }
    }
}

/// The first name that comes twice.
fn repeated<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let mut seen = std::collections::HashSet::new();
    names.into_iter().find(|name| !seen.insert(*name))
}
