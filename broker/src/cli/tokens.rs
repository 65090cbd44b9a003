//! `ebbline tokens`.

use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::arguments::now_ms;
use super::output;
use crate::model::units;
use crate::node::auth;

#[derive(clap::Subcommand)]
#[command(
    after_help = "Example:\n  ebbline tokens create-secret-key --output secret.key\n  ebbline tokens create --secret-key secret.key --subject admin --expiry-time 30d"
)]
pub enum Command {
    /// Make the key that signs and checks tokens
    CreateSecretKey {
        /// A new file for it; without one it is printed in Base64
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Write the file in Base64 too
        #[arg(short, long)]
        base64: bool,
    },
    /// Print a token for a role
    Create {
        #[arg(short = 'k', long, value_name = "FILE")]
        secret_key: String,
        /// The role
        #[arg(short, long)]
        subject: String,
        /// How long it is valid, such as 30d [default: for ever]
        #[arg(short, long, value_name = "TIME", value_parser = units::duration_ms)]
        expiry_time: Option<u64>,
    },
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::CreateSecretKey { output, base64 } => {
            let mut secret = [0; auth::SECRET_BYTES];
            std::fs::File::open("/dev/urandom")?.read_exact(&mut secret)?;
            let text = BASE64_STANDARD.encode(secret);
            let Some(path) = output else { return output::line(text) };
            let file = std::fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
            let written = file.and_then(|mut file| {
                file.write_all(if base64 { text.as_bytes() } else { &secret }).and_then(|()| file.sync_all())
            });
            written.with_context(|| format!("cannot write {}", path.display()))
        }
        Command::Create { secret_key, subject, expiry_time } => {
            let readings = auth::KeySource::parse(&secret_key).map_err(anyhow::Error::msg)?.secrets()?;
            output::line(auth::create_token(&readings[0], &subject, expiry_time.map(|ms| now_ms() as u64 + ms))?)
        }
    }
}
