//! Whether a field's default can stand in for a value that the writer did not have.

use serde_json::Value;

use super::resolve::Aliases;
use super::{Primitive, Schema, Shape, TypeId};

/// A default may leave out fields that have defaults of their own, without end. So only this many
/// values are looked at, and only to this depth.
const VALUES_MAX: u32 = 10_000;
const DEPTH_MAX: u32 = 100;

impl Schema {
    pub(super) fn is_usable_default(&self, id: TypeId, value: &Value) -> bool {
        let mut check = DefaultCheck { schema: self, aliases: &Aliases::default(), values_left: VALUES_MAX };
        check.fits(id, value, Strictness::Lenient, 0)
    }

    /// Whether a default is valid once its fields have been renamed.
    pub(super) fn is_valid_default<'a>(&'a self, id: TypeId, value: &Value, aliases: &'a Aliases<'a>) -> bool {
        DefaultCheck { schema: self, aliases, values_left: VALUES_MAX }.fits(id, value, Strictness::Strict, 0)
    }
}

/// Java's library writes whatever it can, but picks a union's branch by the strict rules.
#[derive(Clone, Copy, PartialEq)]
enum Strictness {
    Lenient,
    Strict,
}

struct DefaultCheck<'a> {
    schema: &'a Schema,
    aliases: &'a Aliases<'a>,
    values_left: u32,
}

impl DefaultCheck<'_> {
    fn fits(&mut self, id: TypeId, value: &Value, strictness: Strictness, depth: u32) -> bool {
        if self.values_left == 0 || depth > DEPTH_MAX {
            return false;
        }
        self.values_left -= 1;
        let (shape, is_lenient) = (self.schema.shape(id), strictness == Strictness::Lenient);
        let aliases = self.aliases;
        let mut fits = |id: TypeId, value: &Value, strictness| self.fits(id, value, strictness, depth + 1);
        match shape {
            Shape::Primitive(Primitive::Null) => value.is_null(),
            Shape::Primitive(Primitive::Boolean) => value.is_boolean(),
            Shape::Primitive(Primitive::Int) => value.as_i64().is_some_and(|number| i32::try_from(number).is_ok()),
            Shape::Primitive(Primitive::Long) => value.is_i64(),
            Shape::Primitive(Primitive::Float | Primitive::Double) => value.is_number(),
            Shape::Primitive(Primitive::Bytes | Primitive::String) | Shape::Fixed(..) => value.is_string(),
            Shape::Enum(_, symbols) => symbols.iter().any(|symbol| value == symbol),
            Shape::Array(item) => {
                value.as_array().map_or(is_lenient, |items| items.iter().all(|each| fits(*item, each, strictness)))
            }
            Shape::Map(item) => {
                value.as_object().map_or(is_lenient, |items| items.values().all(|each| fits(*item, each, strictness)))
            }
            Shape::Union(branches) => branches.iter().any(|&branch| fits(branch, value, Strictness::Strict)),
            Shape::Record(record, fields) => {
                (is_lenient || value.is_object())
                    && fields.iter().zip(aliases.field_names(record, fields)).all(|(field, name)| {
                        let given = value.get(name).or(field.default.as_ref());
                        given.is_some_and(|given| fits(field.type_id, given, strictness))
                    })
            }
        }
    }
}
