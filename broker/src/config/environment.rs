//! Settings from environment variables: `retention.size` is `EBBLINE_RETENTION_SIZE`.

use std::ffi::OsString;

use anyhow::{Context, anyhow, bail};

use super::keys::{self, Draft};
use super::unsupported::shown;

const PREFIX: &str = "EBBLINE_";
/// Those of the command line itself.
const NO_SETTINGS: [&str; 8] =
    ["URL", "ADMIN_URL", "TOKEN", "TLS_CA", "FROM_TOKEN", "FROM_TLS_CA", "CONFIG", "LOG_FORMAT"];
/// An unknown variable that starts like this may have been meant to keep someone out, so it stops the start.
const GUARDS: [&str; 4] = ["AUTH_", "OIDC_", "TLS_", "TOKEN_"];

/// The flags `--token-secret-key` and `--https-port` lack their keys' sections, and a variable may too.
fn key_of(name: &str) -> Option<&'static str> {
    let is_spelt = |key: &str| key.to_uppercase().replace(['.', '-'], "_") == name;
    let as_flag =
        |key: &'static str| if key == "tls.https-port" { "https-port" } else { key.trim_start_matches("auth.") };
    keys::own_names().find(|key| is_spelt(key) || is_spelt(as_flag(key)))
}

/// Scripts have variables of their own that start the same way, and those are nobody's mistake.
fn resembles_a_setting(name: &str) -> bool {
    let mut words = keys::own_names().flat_map(|key| key.split(['.', '-']));
    words.any(|word| name.split('_').any(|own| own.eq_ignore_ascii_case(word)))
}

/// Kubernetes sets `EBBLINE_PORT=tcp://…` and the like in every pod, for a service that is named `ebbline`.
fn is_of_a_service(name: &str, value: &str) -> bool {
    value.starts_with("tcp://") || name.contains("_TCP") || name.contains("SERVICE_")
}

/// Returns what the operator should be warned of.
pub fn apply(draft: &mut Draft, variables: impl Iterator<Item = (OsString, OsString)>) -> anyhow::Result<Vec<String>> {
    let (mut settings, mut warnings) = (Vec::new(), Vec::new());
    for (variable, value) in variables {
        let Some(name) = variable.to_str().and_then(|variable| variable.strip_prefix(PREFIX)) else { continue };
        let value = value.to_str().with_context(|| format!("{PREFIX}{}: it is not UTF-8 text", shown(name)))?.trim();
        match key_of(name) {
            _ if NO_SETTINGS.contains(&name) || is_of_a_service(name, value) => {}
            Some(key) => settings.push((key, name.to_owned(), value.to_owned())),
            None if GUARDS.iter().any(|start| name.starts_with(start)) => {
                bail!("{PREFIX}{}: no such setting", shown(name))
            }
            None if resembles_a_setting(name) => warnings.push(format!("{PREFIX}{}: no such setting", shown(name))),
            None => {}
        }
    }
    // A variable outranks what the file says of OpenID alone.
    for (key, ..) in &settings {
        match *key {
            "auth.token-audience" => draft.security().oidc.audiences.clear(),
            "auth.token-role-claim" => draft.security().oidc.role_claim = None,
            _ => {}
        }
    }
    // `tls.cert` then comes before the two ports, which can still turn it off.
    settings.sort();
    for (key, name, value) in settings {
        let outcome = draft.set(key, &value).expect("it is one of the keys");
        outcome.map_err(|problem| anyhow!("{PREFIX}{name}: {problem}"))?;
        match key {
            "tls.cert" => draft.security().turn_tls_on(),
            "tls.client-ca" => draft.security().certificates_are_roles = true,
            _ => {}
        }
    }
    Ok(warnings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_has_a_variable_of_its_own() {
        for key in keys::own_names() {
            let name = key.to_uppercase().replace(['.', '-'], "_");
            assert_eq!(key_of(&name), Some(key));
            assert!(!NO_SETTINGS.contains(&&*name) && !is_of_a_service(&name, ""), "{name}");
        }
    }
}
