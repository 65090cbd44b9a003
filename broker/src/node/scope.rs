//! The levels at which policies are set.

use std::fmt;

use crate::model::name::{Namespace, TopicName};

/// A level below the broker's at which policies can be set.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    Namespace(Namespace),
    Topic(TopicName),
    Subscription(TopicName, String),
}

/// Its key in the catalogue. The key of each level starts with that of the level above it, and a
/// topic's name is preceded by its length because it may hold any character.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scope::Namespace(namespace) => write!(f, "{namespace}/"),
            Scope::Topic(topic) => {
                write!(f, "{}/{}/{}/{}/", topic.namespace, topic.domain(), topic.local.len(), topic.local)
            }
            Scope::Subscription(topic, name) => write!(f, "{}{name}", Scope::Topic(topic.clone())),
        }
    }
}

impl Scope {
    /// The level that has this key.
    pub fn from_key(key: &str) -> Option<Scope> {
        let mut parts = key.splitn(5, '/');
        let namespace = Namespace::new(parts.next()?, parts.next()?).ok()?;
        let persistent = match parts.next()? {
            "" => return Some(Scope::Namespace(namespace)),
            domain => domain == "persistent",
        };
        let length = parts.next()?.parse().ok()?;
        let (local, rest) = parts.next()?.split_at_checked(length)?;
        let topic = TopicName::new(namespace, persistent, local).ok()?;
        Some(match rest.strip_prefix('/')? {
            "" => Scope::Topic(topic),
            subscription => Scope::Subscription(topic, subscription.into()),
        })
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Scope::Namespace(_) => "namespace",
            Scope::Topic(topic) if topic.partition_index().is_some() => "partition",
            Scope::Topic(_) => "topic",
            Scope::Subscription(..) => "subscription",
        }
    }

    /// Itself and the levels above it, nearest first.
    pub fn levels(&self) -> Vec<Scope> {
        let (own, above) = match self {
            Scope::Namespace(_) => return vec![self.clone()],
            Scope::Topic(topic) => (Scope::Topic(topic.parent()), Scope::Namespace(topic.namespace.clone())),
            Scope::Subscription(topic, name) => {
                (Scope::Subscription(topic.parent(), name.clone()), Scope::Topic(topic.clone()))
            }
        };
        [vec![self.clone(), own], above.levels()].concat()
    }

    pub fn namespace(&self) -> &Namespace {
        match self {
            Scope::Namespace(namespace) => namespace,
            Scope::Topic(topic) | Scope::Subscription(topic, _) => &topic.namespace,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gives_its_level_back_whatever_the_names_hold() {
        let topic: TopicName = "non-persistent://a/b/3/é/".parse().unwrap();
        for scope in Scope::Subscription(topic, "/x/".into()).levels() {
            assert_eq!(Scope::from_key(&scope.to_string()), Some(scope));
        }
    }
}
