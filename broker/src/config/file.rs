//! Reading a configuration file: TOML, or Pulsar's `broker.conf`. Both become a list of settings.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use toml::de::{DeTable, DeValue};

use super::keys::{self, Draft};
use super::unsupported::{self, shown};
use super::{Config, environment};

const FILE_BYTES_MAX: u64 = 4 << 20;
/// The one key of `broker.conf` that heads a block.
const BLOCK: &str = "deadLetterMessage";

struct Setting {
    line: usize,
    key: String,
    value: String,
}

/// Text as Windows editors save it too: with a byte-order mark, in UTF-16, or in a legacy encoding.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).unwrap_or_else(|_| bytes.iter().copied().map(char::from).collect()),
    };
    text.replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace('\u{a0}', " ")
        .replace(['\u{feff}', '\u{200b}', '\u{1a}'], "")
}

fn line_of(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

fn flatten(text: &str, prefix: &str, table: &DeTable, settings: &mut Vec<Setting>) {
    for (key, value) in table {
        let (line, key) = (line_of(text, key.span().start), format!("{prefix}{}", key.get_ref()));
        match value.get_ref() {
            DeValue::Table(inner) => flatten(text, &format!("{key}."), inner, settings),
            DeValue::String(string) => settings.push(Setting { line, key, value: string.trim().into() }),
            _ => settings.push(Setting { line, key, value: text[value.span()].into() }),
        }
    }
}

fn read_toml(text: &str) -> Result<Vec<Setting>, (usize, String)> {
    let lower_flag = |line: &str| {
        let value = line.split_once('=').and_then(|(_, value)| value.split('#').next()).unwrap_or_default().trim();
        let is_flag = ["true", "false"].iter().any(|flag| flag.eq_ignore_ascii_case(value));
        (if is_flag { line.to_lowercase() } else { line.into() }) + "\n"
    };
    let text = &text.lines().map(lower_flag).collect::<String>();
    let table = DeTable::parse(text).map_err(|error| {
        let line = line_of(text, error.span().map_or(0, |span| span.start));
        // Only the key is quoted: the value may be a secret.
        let key = text.lines().nth(line - 1).and_then(|line| line.split('=').next()).unwrap_or_default();
        (line, format!("{}: {}", shown(key.trim()), error.message()))
    })?;
    let mut settings = Vec::new();
    flatten(text, "", table.get_ref(), &mut settings);
    settings.sort_by_key(|setting| setting.line);
    Ok(settings)
}

/// The lines that are not comments, with their numbers. One that ends in `\` goes on in the next.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    for (number, content) in (1..).zip(text.lines().map(str::trim)) {
        match lines.last_mut() {
            Some((_, last)) if last.ends_with('\\') => {
                last.pop();
                last.push_str(content);
            }
            _ if content.is_empty() || content.starts_with(['#', '!']) => {}
            _ => lines.push((number, content.into())),
        }
    }
    lines
}

/// `key=value` or `key: value`. As in Pulsar, the last line with a key is the one that counts.
fn read_conf(text: &str) -> Result<Vec<Setting>, (usize, String)> {
    let (mut settings, mut in_block) = (Vec::new(), false);
    for (line, content) in logical_lines(text) {
        let Some((key, value)) = content.split_once(['=', ':']) else {
            let first_word = content.split_whitespace().next().unwrap_or_default();
            return Err((line, format!("{:?} is not key=value", shown(first_word))));
        };
        // Java writes `file\:/path` when it saves such a file.
        let unescaped = value.replace("\\:", ":").replace("\\=", "=");
        let (key, value) = (key.trim(), unescaped.trim());
        let quoted = ['"', '\''].into_iter().find_map(|quote| Some(value.strip_prefix(quote)?.split_once(quote)?.0));
        let uncommented = unescaped.split(" #").next().unwrap_or_default().split("\t#").next().unwrap_or_default();
        let value = quoted.unwrap_or(uncommented).trim();
        let within = format!("{BLOCK}.{key}");
        in_block = key.eq_ignore_ascii_case(BLOCK) || in_block && keys::is_pulsars(&within);
        settings.push(Setting { line, key: if in_block { within } else { key.into() }, value: value.into() });
    }
    let mut seen = HashSet::new();
    settings.reverse();
    settings.retain(|setting| seen.insert(setting.key.to_lowercase()));
    settings.reverse();
    Ok(settings)
}

fn read_file(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes));
    if read.with_context(|| format!("cannot read {}", path.display()))? as u64 > FILE_BYTES_MAX {
        bail!("{} is too large for a configuration file", path.display());
    }
    Ok(bytes)
}

fn apply(draft: &mut Draft, name: &str, bytes: &[u8]) -> anyhow::Result<()> {
    let (text, lower_name) = (decode(bytes), name.to_lowercase());
    let as_conf = read_conf(&text);
    let names_any = |is_known: fn(&str) -> bool| as_conf.iter().flatten().any(|setting| is_known(&setting.key));
    let has_tables = text.lines().any(|line| line.trim_start().starts_with('['));
    let is_conf = !lower_name.ends_with(".toml")
        && !has_tables
        && (names_any(keys::is_pulsars) || lower_name.ends_with(".conf") && !names_any(keys::is_own));
    let settings = if is_conf { as_conf } else { read_toml(&text) }
        .map_err(|(line, problem)| anyhow!("{name}, line {line}: {problem}"))?;

    let mut unknown = Vec::new();
    for Setting { line, key, value } in &settings {
        let outcome = match draft.set(key, value) {
            Some(outcome) => outcome,
            None if !is_conf => Err("no such setting".into()),
            None if value.is_empty() => Ok(()),
            None => unsupported::check(key, value).map(|()| unknown.push((key, value))),
        };
        outcome.map_err(|problem| anyhow!("{name}, line {line}: {}: {problem}", shown(key)))?;
    }
    draft.end_file(name);
    for (key, value) in unknown {
        draft.ignore(key, value);
    }
    Ok(())
}

impl Config {
    /// Applies a file and then the environment, and returns what the operator should be warned of.
    pub fn read(
        &mut self,
        file: Option<&Path>,
        variables: impl Iterator<Item = (OsString, OsString)>,
    ) -> anyhow::Result<Vec<String>> {
        let (name, bytes) = match file {
            Some(path) => (path.display().to_string(), read_file(path)?),
            None => ("the environment".into(), Vec::new()),
        };
        self.read_both(&name, &bytes, variables)
    }

    pub fn read_bytes(&mut self, name: &str, bytes: &[u8]) -> anyhow::Result<Vec<String>> {
        self.read_both(name, bytes, std::iter::empty())
    }

    fn read_both(
        &mut self,
        name: &str,
        bytes: &[u8],
        variables: impl Iterator<Item = (OsString, OsString)>,
    ) -> anyhow::Result<Vec<String>> {
        let mut draft = Draft::new(self);
        apply(&mut draft, name, bytes)?;
        let of_variables = environment::apply(&mut draft, variables)?;
        draft.finish().map_err(|problem| anyhow!("{name}: {problem}"))?;
        let mut warnings = Vec::from_iter(self.ignored.warning());
        warnings.extend(self.policies.retention.and_then(|retention| retention.warning()).map(String::from));
        if self.security.tls_cert.is_some() && !self.security.has_tls_port() {
            warnings.push("there is a certificate, but no TLS: both of its ports are off or empty".into());
        }
        Ok(warnings.into_iter().map(|warning| format!("{name}: {warning}")).chain(of_variables).collect())
    }
}
