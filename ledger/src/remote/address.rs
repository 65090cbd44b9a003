//! Where a bucket is: its URL, and the variables of the environment that complete it.

use std::fmt;

use object_store::path::Path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Provider {
    S3,
    Gcs,
    Azure,
}

const SCHEMES: [(&str, Provider); 3] = [("s3", Provider::S3), ("gs", Provider::Gcs), ("az", Provider::Azure)];

impl Provider {
    /// The library panics on some values that it cannot put into a request. No message quotes a value.
    pub fn check_environment(self) -> Result<(), String> {
        let stem = match self {
            Provider::S3 => "AWS_",
            Provider::Gcs => "GOOGLE_",
            Provider::Azure => "AZURE_",
        };
        for (name, value) in std::env::vars_os() {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            let Some(setting) = name.strip_prefix(stem) else { continue };
            let is_endpoint =
                matches!(setting, "ENDPOINT" | "ENDPOINT_URL" | "ENDPOINT_URL_S3" | "STORAGE_ENDPOINT" | "BASE_URL");
            let is_word = is_endpoint
                || self != Provider::Gcs
                    && ["KEY_ID", "_KEY", "_TOKEN", "REGION"].iter().any(|it| setting.ends_with(it));
            if is_word && value.contains(|it: char| it.is_control() || is_endpoint && !it.is_ascii_graphic()) {
                return Err(format!("{name} holds a line break or another character that cannot be sent"));
            }
            if setting.ends_with("REGION") && !value.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it)) {
                return Err(format!("{name} is not the name of a region"));
            }
            let is_plain = |url: reqwest::Url| matches!(url.scheme(), "http" | "https") && url.query().is_none();
            if is_endpoint
                && !(value.contains("://") && !value.contains('@') && reqwest::Url::parse(&value).is_ok_and(is_plain))
            {
                return Err(format!("{name} is not a URL such as https://host:9000, without a user name"));
            }
        }
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub provider: Provider,
    pub bucket: String,
    pub prefix: Path,
}

impl Address {
    /// No message quotes the text, in which someone may have put credentials.
    pub fn parse(url: &str) -> Result<Address, String> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        let known = SCHEMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(scheme));
        let &(_, provider) = known.ok_or("a bucket's URL looks like s3://bucket/prefix, gs://… or az://…")?;
        if rest.contains(['@', '?', '#']) {
            return Err("a bucket's URL has no credentials or options: those come from the environment".into());
        }
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let is_name = bucket.starts_with(|it: char| it.is_ascii_alphanumeric())
            && bucket.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it));
        if !is_name {
            return Err("a bucket's name has only letters, digits and -._; a host and port go in the environment, as AWS_ENDPOINT_URL".into());
        }
        let prefix =
            Path::parse(prefix).map_err(|_| "a prefix has no empty part, no . or .. and no control character")?;
        Ok(Address { provider, bucket: bucket.into(), prefix })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, _) = SCHEMES.iter().find(|(_, it)| *it == self.provider).expect("each has a scheme");
        f.write_str(format!("{scheme}://{}/{}", self.bucket, self.prefix).trim_end_matches('/'))
    }
}
