//! The pattern of a consumer of several topics, which clients write as a Java regular expression.

use fancy_regex::{Regex, RegexBuilder};

use crate::model::name::TopicName;
use crate::model::refusal::{Refusal, Result};

/// Room for a Unicode class that is repeated up to 100 times.
const COMPILED_BYTES_MAX: usize = 8 << 20;
/// Only look-around and back-references backtrack. A name that takes more steps does not match.
const BACKTRACK_STEPS_MAX: usize = 10_000;

/// Java's classes that are limited to ASCII, which here would cover all of Unicode or be unknown.
const CLASSES: [(&str, &str); 17] = [
    ("w", "word"),
    ("d", "digit"),
    ("s", "space"),
    ("h", "blank"),
    ("p{Lower}", "lower"),
    ("p{Upper}", "upper"),
    ("p{ASCII}", "ascii"),
    ("p{Alpha}", "alpha"),
    ("p{Digit}", "digit"),
    ("p{Alnum}", "alnum"),
    ("p{Punct}", "punct"),
    ("p{Graph}", "graph"),
    ("p{Print}", "print"),
    ("p{Blank}", "blank"),
    ("p{Cntrl}", "cntrl"),
    ("p{XDigit}", "xdigit"),
    ("p{Space}", "space"),
];

/// Unicode properties that Java has its own name for.
const PROPERTIES: [(&str, &str); 7] = [
    ("{javaLowerCase}", "{Lowercase}"),
    ("{javaUpperCase}", "{Uppercase}"),
    ("{javaAlphabetic}", "{Alphabetic}"),
    ("{javaLetter}", "{L}"),
    ("{javaDigit}", "{Nd}"),
    ("{javaWhitespace}", "{White_Space}"),
    ("{InBasicLatin}", "{ASCII}"),
];

pub struct Pattern(Regex);

impl Pattern {
    pub fn new(java: &str) -> Result<Pattern> {
        let without_scheme = java.replace("non-persistent://", "").replace("persistent://", "");
        RegexBuilder::new(&format!("^(?:{})$", translate(&without_scheme)))
            .delegate_size_limit(COMPILED_BYTES_MAX)
            .backtrack_limit(BACKTRACK_STEPS_MAX)
            .build()
            .map(Pattern)
            .map_err(|error| Refusal::invalid(format!("the pattern cannot be used: {error}")))
    }

    /// A partition matches by the name of its partitioned topic.
    pub fn matches(&self, name: &TopicName) -> bool {
        self.0.is_match(&format!("{}/{}", name.namespace, name.parent().local)).unwrap_or(false)
    }
}

/// Rewrites the escapes in which the two dialects differ.
fn translate(java: &str) -> String {
    let (mut translated, mut rest) = (String::new(), java);
    while let Some((before, escape)) = rest.split_once('\\') {
        translated.push_str(before);
        if let Some(quoted) = escape.strip_prefix('Q') {
            let (literal, after) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            translated.push_str(&fancy_regex::escape(literal));
            rest = after;
        } else if let Some((class, after)) = ascii_class(escape).or_else(|| renamed_property(escape)) {
            translated.push_str(&class);
            rest = after;
        } else {
            let length = escape.chars().next().map_or(0, char::len_utf8);
            translated.push('\\');
            translated.push_str(&escape[..length]);
            rest = &escape[length..];
        }
    }
    translated + rest
}

/// The class that `escape` starts with, and what follows it. A capital first letter negates one.
fn ascii_class(escape: &str) -> Option<(String, &str)> {
    let first = escape.chars().next().filter(char::is_ascii_alphabetic)?;
    let negation = if first.is_ascii_uppercase() { "^" } else { "" };
    CLASSES.iter().find_map(|(java, posix)| {
        let after = escape[1..].strip_prefix(java.strip_prefix(first.to_ascii_lowercase())?)?;
        Some((format!("[{negation}[:{posix}:]]"), after))
    })
}

/// The property that `escape` starts with, under its usual name, and what follows it.
fn renamed_property(escape: &str) -> Option<(String, &str)> {
    let (letter, name) = escape.split_at_checked(1).filter(|(letter, _)| letter.eq_ignore_ascii_case("p"))?;
    PROPERTIES.iter().find_map(|(java, usual)| Some((format!("\\{letter}{usual}"), name.strip_prefix(java)?)))
}
