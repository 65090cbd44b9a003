//! The keys of `broker.conf` that Ebbline has no setting for. One that restricts access stops the
//! start, since the operator believes it to be enforced. The rest are named in a warning.

use super::values::flag;

const NAMED_MAX: usize = 20;

/// Each key, the one value that restricts nothing, and what Ebbline lacks.
const RESTRICTING: [(&str, &str, &str); 9] = [
    ("authorizationProvider", "PulsarAuthorizationProvider", "runs no Java plug-ins"),
    ("sslFactoryPlugin", "DefaultPulsarSslFactory", "runs no Java plug-ins"),
    ("brokerInterceptors", "", "runs no Java plug-ins"),
    ("entryFilterNames", "", "runs no Java plug-ins"),
    ("brokerEntryPayloadProcessors", "", "runs no Java plug-ins"),
    ("proxyRoles", "", "does not check the clients behind a Pulsar proxy"),
    ("tokenSettingPrefix", "", "reads the token settings only under their plain names"),
    ("tlsEnabledWithKeyStore", "false", "reads certificates and keys from PEM files only"),
    ("strictAuthMethod", "false", "takes a token or a certificate without being told which"),
];

/// Parts of the names of keys whose absence an application or an operator would notice.
const NOTICEABLE: [&str; 13] = [
    "auth",
    "role",
    "token",
    "throttlingrate",
    "publisherthrottlingmax",
    "httprequestslimit",
    "functionsworkerenabled",
    "websocketserviceenabled",
    "offloaddriver",
    "messagingprotocols",
    "bindaddresses",
    "brokerentrymetadatainterceptors",
    "tls",
];

pub fn check(key: &str, value: &str) -> Result<(), String> {
    let Some((_, harmless, lack)) = RESTRICTING.iter().find(|(name, ..)| name.eq_ignore_ascii_case(key)) else {
        return Ok(());
    };
    let class = value.rsplit('.').next().unwrap_or(value);
    if class == *harmless || flag(value) == Ok(false) {
        return Ok(());
    }
    Err(format!("Ebbline {lack}, so it cannot enforce this; remove the line to start without it"))
}

/// The keys that a file sets in vain.
#[derive(Clone, Debug, Default)]
pub struct Ignored {
    noticeable: Vec<String>,
    others: Vec<String>,
}

impl Ignored {
    pub fn add(&mut self, key: &str, value: &str) {
        let is_on = flag(value) != Ok(false) && !value.parse::<f64>().is_ok_and(|number| number <= 0.0);
        let lower = key.to_lowercase();
        // Those configure the connections that Pulsar itself opens.
        let is_outgoing = ["brokerclient", "bookkeeper"].iter().any(|start| lower.starts_with(start));
        let is_at_its_default = RESTRICTING.iter().any(|(name, ..)| name.eq_ignore_ascii_case(key));
        if is_on && !is_outgoing && !is_at_its_default && NOTICEABLE.iter().any(|part| lower.contains(part)) {
            self.add_noticeable(key);
        } else {
            self.others.push(shown(key));
        }
    }

    pub fn add_noticeable(&mut self, key: &str) {
        self.noticeable.push(shown(key));
    }

    /// Those that matter come first.
    pub fn keys(&self) -> Vec<&str> {
        self.noticeable.iter().chain(&self.others).map(String::as_str).collect()
    }

    pub fn warning(&self) -> Option<String> {
        let keys = self.keys();
        let (named, rest) = keys.split_at(keys.len().min(NAMED_MAX));
        let more = match rest.len() {
            0 => String::new(),
            count => format!(", and {count} more that `ebbline serve --check` lists"),
        };
        (!named.is_empty()).then(|| format!("Ebbline has no use for these settings: {}{more}", named.join(", ")))
    }
}

/// A secret that was pasted on a line of its own looks like a key, so only a plain name is repeated.
pub fn shown(key: &str) -> String {
    const KEY_CHARS_MAX: usize = 100;
    let digits = key.chars().filter(char::is_ascii_digit).count();
    let is_name = key.chars().all(|c| c.is_alphanumeric() || "._- ".contains(c)) && digits <= 3;
    if is_name && key.len() <= KEY_CHARS_MAX { key.into() } else { "(not a name)".into() }
}
