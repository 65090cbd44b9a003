//! Whether data written with one schema can be read with another.
//!
//! As in Java's library, a record's name matters only for choosing a union's branch, and an enum's
//! symbols do not matter at all: a missing one fails only the message that has it.

use std::collections::{HashMap, HashSet};

use super::{Field, Name, Primitive, Schema, Shape, TypeId, repeated};

/// Two recursive schemas can have as many pairs of types as the product of their sizes.
const STEPS_MAX: u32 = 3_000_000;
const DEPTH_MAX: u32 = 300;

type Result<T> = std::result::Result<T, String>;
/// A type of the writer's, and one of the reader's.
type Pair = (TypeId, TypeId);

impl Schema {
    /// The error says why not.
    pub fn can_read(&self, writer: &Schema) -> Result<()> {
        let aliases = if self.is_same_as(writer) { Aliases::default() } else { Aliases::of(self) };
        aliases.check_for_clashes(writer)?;
        aliases.check_defaults(writer)?;
        Resolver { writer, reader: self, aliases, suitable: HashMap::new(), steps: 0, depth: 0 }.check_all()
    }
}

/// What the reader calls the types and fields that the writer knew by other names.
#[derive(Default)]
pub(super) struct Aliases<'a> {
    types: HashMap<&'a str, &'a str>,
    /// By the reader's name for the record.
    fields: HashMap<&'a str, HashMap<&'a str, &'a str>>,
}

impl<'a> Aliases<'a> {
    fn of(reader: &'a Schema) -> Aliases<'a> {
        let mut aliases = Aliases::default();
        for shape in reader.types.iter().map(|each| &each.shape) {
            let Some(name) = shape.name() else { continue };
            aliases.types.extend(name.aliases.iter().map(|alias| (alias.as_str(), name.full.as_str())));
            let Shape::Record(_, fields) = shape else { continue };
            let of_record = aliases.fields.entry(&name.full).or_default();
            for field in fields {
                of_record.extend(field.aliases.iter().map(|alias| (alias.as_str(), field.name.as_str())));
            }
        }
        aliases
    }

    fn type_name(&self, written: &'a str) -> &'a str {
        self.types.get(written).copied().unwrap_or(written)
    }

    pub(super) fn field_names(&self, record: &'a Name, fields: &'a [Field]) -> Vec<&'a str> {
        let renamed = self.fields.get(self.type_name(&record.full));
        let name = |field: &'a Field| renamed.and_then(|names| names.get(&*field.name).copied()).unwrap_or(&field.name);
        fields.iter().map(name).collect()
    }

    /// To apply aliases, Java's library builds the writer's schema anew, and then insists on valid defaults.
    fn check_defaults(&'a self, writer: &'a Schema) -> Result<()> {
        if self.types.is_empty() && self.fields.values().all(HashMap::is_empty) {
            return Ok(());
        }
        for each in &writer.types {
            let Shape::Record(_, fields) = &each.shape else { continue };
            for field in fields {
                if field.default.as_ref().is_some_and(|default| !writer.is_valid_default(field.type_id, default, self))
                {
                    return Err(format!("with the aliases applied, the default of {:.200} does not fit", field.name));
                }
            }
        }
        Ok(())
    }

    /// An alias can give two of the writer's fields, or two branches of a union, the same name.
    fn check_for_clashes(&self, writer: &'a Schema) -> Result<()> {
        for each in &writer.types {
            let clash = match &each.shape {
                Shape::Record(name, fields) => repeated(self.field_names(name, fields)),
                Shape::Union(branches) => repeated(branches.iter().map(|&id| self.type_name(writer.shape(id).label()))),
                _ => None,
            };
            if let Some(name) = clash {
                return Err(format!("an alias makes two things be called {name:?}"));
            }
        }
        Ok(())
    }
}

fn short(full: &str) -> &str {
    full.rsplit_once('.').map_or(full, |(_, short)| short)
}

fn is_promotion(written: Primitive, read: Primitive) -> bool {
    use Primitive::{Bytes, Double, Float, Int, Long, String};
    matches!(
        (written, read),
        (Int, Long | Float | Double) | (Long, Float | Double) | (Float, Double) | (String, Bytes) | (Bytes, String)
    )
}

/// How one pair of types compares, without the types within them.
enum Match {
    /// They fit if these pairs do.
    IfAll(Vec<Pair>),
    No(String),
}

struct Resolver<'a> {
    writer: &'a Schema,
    reader: &'a Schema,
    aliases: Aliases<'a>,
    /// Whether a record may be read as a union's record of another name.
    suitable: HashMap<Pair, bool>,
    steps: u32,
    depth: u32,
}

impl<'a> Resolver<'a> {
    fn charge(&mut self, steps: usize) -> Result<()> {
        self.steps += steps as u32;
        if self.steps > STEPS_MAX || self.depth > DEPTH_MAX {
            Err("they are too complex to compare".into())
        } else {
            Ok(())
        }
    }

    fn check_all(&mut self) -> Result<()> {
        let (mut pending, mut seen) = (vec![(self.writer.root, self.reader.root)], HashSet::new());
        while let Some(pair) = pending.pop() {
            if seen.insert(pair) {
                match self.compare(pair)? {
                    Match::IfAll(inner) => pending.extend(inner),
                    Match::No(why) => return Err(why),
                }
            }
        }
        Ok(())
    }

    fn have_same_short_name(&self, written: &'a Name, read: &Name) -> bool {
        short(self.aliases.type_name(&written.full)) == short(&read.full)
    }

    fn compare(&mut self, (written_id, read_id): Pair) -> Result<Match> {
        self.charge(1)?;
        let (written, read) = (self.writer.shape(written_id), self.reader.shape(read_id));
        let inner = match (written, read) {
            (Shape::Union(_), _) if self.are_laid_out_alike((written_id, read_id))? => Some(Vec::new()),
            (Shape::Union(branches), _) => Some(branches.iter().map(|&branch| (branch, read_id)).collect()),
            (_, Shape::Union(branches)) => self.branch_for(written_id, branches)?.map(|id| vec![(written_id, id)]),
            (Shape::Primitive(a), Shape::Primitive(b)) => (a == b || is_promotion(*a, *b)).then(Vec::new),
            (Shape::Enum(a, _), Shape::Enum(b, _)) => self.have_same_short_name(a, b).then(Vec::new),
            (Shape::Fixed(a, a_size), Shape::Fixed(b, b_size)) => {
                (a_size == b_size && self.have_same_short_name(a, b)).then(Vec::new)
            }
            (Shape::Array(a), Shape::Array(b)) | (Shape::Map(a), Shape::Map(b)) => Some(vec![(*a, *b)]),
            (Shape::Record(name, fields), Shape::Record(_, wanted)) => {
                return self.compare_fields(name, fields, wanted);
            }
            _ => None,
        };
        let why_not = || Match::No(format!("{:.200} cannot be read as {:.200}", written.label(), read.label()));
        Ok(inner.map_or_else(why_not, Match::IfAll))
    }

    fn compare_fields(&mut self, record: &'a Name, written: &'a [Field], wanted: &[Field]) -> Result<Match> {
        self.charge(written.len() + wanted.len())?;
        let by_name: HashMap<_, _> = self.aliases.field_names(record, written).into_iter().zip(written).collect();
        let mut inner = Vec::new();
        for field in wanted {
            match (by_name.get(&*field.name), &field.default) {
                (Some(written), _) => inner.push((written.type_id, field.type_id)),
                (None, Some(default)) if self.reader.is_usable_default(field.type_id, default) => {}
                (None, Some(_)) => {
                    return Ok(Match::No(format!("the default of {:.200} does not fit its type", field.name)));
                }
                (None, None) => return Ok(Match::No(format!("{:.200} is missing, and has no default", field.name))),
            }
        }
        Ok(Match::IfAll(inner))
    }

    /// The one branch that the reader takes: that of the same type or name, else a record that looks
    /// suitable, else the first promotion. If it then turns out not to fit, no other is tried.
    fn branch_for(&mut self, written_id: TypeId, branches: &[TypeId]) -> Result<Option<TypeId>> {
        self.charge(branches.len())?;
        let (written, mut suitable, mut promotion) = (self.writer.shape(written_id), None, None);
        let label = self.aliases.type_name(written.label());
        for &id in branches {
            let branch = self.reader.shape(id);
            match (written, branch) {
                _ if std::mem::discriminant(written) != std::mem::discriminant(branch) => {}
                _ if label == branch.label() => return Ok(Some(id)),
                (Shape::Primitive(a), Shape::Primitive(b)) if is_promotion(*a, *b) => {
                    promotion = promotion.or(Some(id))
                }
                (Shape::Record(a, _), Shape::Record(b, _)) => {
                    let is_preferred = suitable.is_none() || self.have_same_short_name(a, b);
                    if is_preferred && self.looks_suitable((written_id, id))? {
                        suitable = Some(id);
                    }
                }
                _ => {}
            }
        }
        Ok(suitable.or(promotion))
    }

    /// Whether two records fit as far as their own fields show.
    fn looks_suitable(&mut self, records: Pair) -> Result<bool> {
        if let Some(&known) = self.suitable.get(&records) {
            return Ok(known);
        }
        // A record within itself is taken to be suitable while it is being looked at.
        self.suitable.insert(records, true);
        self.depth += 1;
        let mut is_suitable = false;
        if let Match::IfAll(fields) = self.compare(records)? {
            is_suitable = true;
            for pair in fields {
                is_suitable &= matches!(self.compare(pair)?, Match::IfAll(_));
            }
        }
        self.depth -= 1;
        self.suitable.insert(records, is_suitable);
        Ok(is_suitable)
    }

    /// Whether they differ in nothing but namespaces and attributes. Such unions are read branch for branch.
    fn are_laid_out_alike(&mut self, unions: Pair) -> Result<bool> {
        let (mut pending, mut seen) = (vec![unions], HashSet::new());
        while let Some(pair) = pending.pop() {
            if !seen.insert(pair) {
                continue;
            }
            let (written, read) = (self.writer.shape(pair.0), self.reader.shape(pair.1));
            let is_alike = match (written, read) {
                (Shape::Primitive(a), Shape::Primitive(b)) => a == b,
                (Shape::Enum(a, ours), Shape::Enum(b, theirs)) => self.have_same_short_name(a, b) && ours == theirs,
                (Shape::Fixed(a, ours), Shape::Fixed(b, theirs)) => self.have_same_short_name(a, b) && ours == theirs,
                (Shape::Record(a, ours), Shape::Record(b, theirs)) => {
                    let their_names = theirs.iter().map(|field| field.name.as_str());
                    self.have_same_short_name(a, b) && their_names.eq(self.aliases.field_names(a, ours))
                }
                (Shape::Union(ours), Shape::Union(theirs)) => ours.len() == theirs.len(),
                (Shape::Array(_), Shape::Array(_)) | (Shape::Map(_), Shape::Map(_)) => true,
                _ => false,
            };
            let parts = written.parts();
            self.charge(1 + parts.len())?;
            if !is_alike {
                return Ok(false);
            }
            pending.extend(parts.into_iter().zip(read.parts()));
        }
        Ok(true)
    }
}
