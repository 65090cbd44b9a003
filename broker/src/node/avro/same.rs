//! Whether two definitions are one schema. Documentation, aliases and layout make no difference.

use std::collections::HashSet;

use super::{Field, Schema, Shape};

impl Schema {
    pub fn is_same_as(&self, other: &Schema) -> bool {
        let (mut pending, mut seen) = (vec![(self.root, other.root)], HashSet::new());
        while let Some((ours, theirs)) = pending.pop() {
            if !seen.insert((ours, theirs)) {
                continue;
            }
            let (ours, theirs) = (&self.types[ours], &other.types[theirs]);
            if ours.properties != theirs.properties || !are_alike(&ours.shape, &theirs.shape) {
                return false;
            }
            pending.extend(ours.shape.parts().into_iter().zip(theirs.shape.parts()));
        }
        true
    }
}

/// Whether they are the same but for the types within them.
fn are_alike(a: &Shape, b: &Shape) -> bool {
    let same_field = |(a, b): (&Field, &Field)| {
        (&a.name, &a.default, &a.order, &a.properties) == (&b.name, &b.default, &b.order, &b.properties)
    };
    a.label() == b.label()
        && match (a, b) {
            (Shape::Record(_, a), Shape::Record(_, b)) => a.len() == b.len() && a.iter().zip(b).all(same_field),
            (Shape::Enum(_, a), Shape::Enum(_, b)) => a == b,
            (Shape::Fixed(_, a), Shape::Fixed(_, b)) => a == b,
            (Shape::Union(a), Shape::Union(b)) => a.len() == b.len(),
            (Shape::Primitive(_), Shape::Primitive(_))
            | (Shape::Array(_), Shape::Array(_))
            | (Shape::Map(_), Shape::Map(_)) => true,
            _ => false,
        }
}
