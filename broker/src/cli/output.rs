//! Writing to the terminal, and asking.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::bail;
use serde_json::Value;

/// Whoever read stdout has seen enough, which is no failure.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub struct ClosedPipe;

pub fn raw_line(bytes: &[u8]) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.write_all(b"\n")) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        written => Ok(written?),
    }
}

pub fn line(text: impl Display) -> anyhow::Result<()> {
    raw_line(text.to_string().as_bytes())
}

pub fn json(value: &Value) -> anyhow::Result<()> {
    line(format!("{value:#}"))
}

pub fn notice(text: impl Display) {
    _ = writeln!(io::stderr(), "{text}");
}

/// Someone else's text, made harmless to a terminal and kept to one line.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// A JSON value as a cell of a table.
pub fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => printable(text),
        Value::Null => "-".into(),
        other => printable(&other.to_string()),
    }
}

pub fn size(value: &Value) -> String {
    indicatif::BinaryBytes(value.as_u64().unwrap_or(0)).to_string()
}

/// A count with its noun: `counted(1, "entry", "entries")`.
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

pub fn time(value: &Value) -> String {
    value.as_u64().map_or("-".into(), |ms| crate::model::time::Wall(ms).to_string())
}

/// The start of a payload, as text.
pub fn preview(payload: &[u8]) -> String {
    const SHOWN_BYTES: usize = 200;
    printable(&String::from_utf8_lossy(&payload[..payload.len().min(SHOWN_BYTES)]))
        + if payload.len() > SHOWN_BYTES { "…" } else { "" }
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Prints rows in aligned columns under `headings`, and nothing if there are none.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> anyhow::Result<()> {
    let rows: Vec<[String; N]> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for row in rows.iter().filter(|_| rows.len() > 1) {
        line(
            row.iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}  ", width = width.min(200)))
                .collect::<String>()
                .trim_end(),
        )?;
    }
    Ok(())
}

/// Asks before something is destroyed, unless `-f` has answered already.
pub fn confirm(question: impl Display, forced: bool) -> anyhow::Result<()> {
    let mut answer = String::new();
    if !forced {
        _ = write!(io::stderr(), "{question} (y/N) ");
        io::stdin().read_line(&mut answer)?;
        if !matches!(&*answer.trim().to_lowercase(), "y" | "yes") {
            bail!("not confirmed, so nothing was changed; -f goes ahead without asking");
        }
    }
    Ok(())
}

/// As [`confirm`], for commands that a script may run without saying `-f`.
pub fn confirm_at_terminal(question: impl Display, forced: bool) -> anyhow::Result<()> {
    confirm(question, forced || !io::IsTerminal::is_terminal(&io::stdin()))
}
