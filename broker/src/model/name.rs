//! Names of tenants, namespaces, topics and subscriptions. A name is never used as a path.

use std::fmt;
use std::str::FromStr;

use super::refusal::{Refusal, Result};

pub const NAME_BYTES_MAX: usize = 1024;
const PARTITION: &str = "-partition-";

fn check_length(what: &str, name: &str) -> Result<()> {
    match name.len() {
        0 => Err(Refusal::bad_name(format!("the {what} name is empty"))),
        1..=NAME_BYTES_MAX => Ok(()),
        length => Err(Refusal::bad_name(format!("a {what} name may have {NAME_BYTES_MAX} bytes, not {length}"))),
    }
}

/// Checks the name of a tenant or of a namespace within it.
pub fn check_plain(what: &str, name: &str) -> Result<()> {
    check_length(what, name)?;
    if name.chars().all(|c| c.is_ascii_alphanumeric() || "-_=:.".contains(c)) && !matches!(name, "." | "..") {
        return Ok(());
    }
    Err(Refusal::bad_name(format!("invalid {what} name {name:?}: use letters, digits and - _ = : .")))
}

pub fn check_subscription(name: &str) -> Result<()> {
    check_length("subscription", name).map_err(|refusal| Refusal::precondition(refusal.reason))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Namespace {
    pub tenant: String,
    pub local: String,
}

impl Namespace {
    pub fn new(tenant: &str, local: &str) -> Result<Namespace> {
        check_plain("tenant", tenant)?;
        check_plain("namespace", local)?;
        Ok(Namespace { tenant: tenant.into(), local: local.into() })
    }
}

impl Default for Namespace {
    fn default() -> Namespace {
        Namespace { tenant: "public".into(), local: "default".into() }
    }
}

impl FromStr for Namespace {
    type Err = Refusal;
    fn from_str(text: &str) -> Result<Namespace> {
        let parts =
            text.split_once('/').ok_or_else(|| Refusal::bad_name(format!("{text:?} is not tenant/namespace")))?;
        Namespace::new(parts.0, parts.1)
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.tenant, self.local)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicName {
    pub namespace: Namespace,
    pub persistent: bool,
    pub local: String,
}

impl TopicName {
    pub fn new(namespace: Namespace, persistent: bool, local: &str) -> Result<TopicName> {
        check_length("topic", local)?;
        Ok(TopicName { namespace, persistent, local: local.into() })
    }

    /// Reads a name that the broker wrote, which is always the full one.
    pub fn from_stored(text: &str) -> Result<TopicName, String> {
        let name = text.parse::<TopicName>().map_err(|refusal| refusal.reason)?;
        if name.to_string() == text { Ok(name) } else { Err("it is not the full name of a topic".into()) }
    }

    pub fn domain(&self) -> &'static str {
        if self.persistent { "persistent" } else { "non-persistent" }
    }

    /// The partitioned topic and the index, if the name is that of a partition.
    fn split_partition(&self) -> Option<(&str, u32)> {
        let (parent, digits) = self.local.rsplit_once(PARTITION)?;
        let index =
            digits.parse::<u32>().ok().filter(|index| index.to_string() == digits && *index <= i32::MAX as u32)?;
        (!parent.is_empty()).then_some((parent, index))
    }

    pub fn partition_index(&self) -> Option<u32> {
        self.split_partition().map(|(_, index)| index)
    }

    /// The partitioned topic of a partition; any other topic is its own parent.
    pub fn parent(&self) -> TopicName {
        let local = self.split_partition().map_or(&*self.local, |(parent, _)| parent).into();
        TopicName { local, namespace: self.namespace.clone(), persistent: self.persistent }
    }

    pub fn partition(&self, index: u32) -> TopicName {
        TopicName { local: format!("{}{PARTITION}{index}", self.local), ..self.clone() }
    }
}

impl FromStr for TopicName {
    type Err = Refusal;

    /// Takes `topic`, `tenant/namespace/topic` and `persistent://tenant/namespace/topic`.
    fn from_str(text: &str) -> Result<TopicName> {
        let (domain, path) = text.split_once("://").map_or((None, text), |(domain, path)| (Some(domain), path));
        match (domain, &path.splitn(3, '/').collect::<Vec<_>>()[..]) {
            (None, [local]) => TopicName::new(Namespace::default(), true, local),
            (None | Some("persistent" | "non-persistent"), [tenant, namespace, local]) => {
                TopicName::new(Namespace::new(tenant, namespace)?, domain != Some("non-persistent"), local)
            }
            _ => {
                let shown: String = text.chars().take(200).collect();
                Err(Refusal::bad_name(format!(
                    "invalid topic name {shown:?}: use TOPIC or persistent://TENANT/NAMESPACE/TOPIC"
                )))
            }
        }
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}/{}", self.domain(), self.namespace, self.local)
    }
}

impl serde::Serialize for TopicName {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for TopicName {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<TopicName, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Checks the properties of something that carries them for as long as it lives.
pub fn check_properties<'a>(properties: impl IntoIterator<Item = (&'a String, &'a String)>) -> Result<()> {
    const PROPERTY_BYTES_MAX: usize = 64 << 10;
    let bytes: usize = properties.into_iter().map(|(key, value)| 8 + key.len() + value.len()).sum();
    if bytes > PROPERTY_BYTES_MAX {
        return Err(Refusal::invalid(format!("properties may take {PROPERTY_BYTES_MAX} bytes")));
    }
    Ok(())
}
