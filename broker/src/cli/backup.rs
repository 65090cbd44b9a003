//! `ebbline backup` and `ebbline restore`. Each result gets its name only once it is whole.

use std::fs::{self, File};
use std::io::{self, BufReader, IsTerminal, Read, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indicatif::{BinaryBytes, ProgressBar};
use ledger::{Access, BackupReader};

use super::interruption::RemoveIfInterrupted;
use super::output;
use crate::client::AdminClient;
use crate::server::store_options;

const ROUTE: &str = "/ebbline/v1/backup";
const PIECE_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct BackupArgs {
    /// A new file, or - for stdout
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// What `ebbline backup` wrote, or - for stdin
    file: PathBuf,
    /// A new or empty data directory
    #[arg(value_name = "DIR")]
    data_dir: PathBuf,
}

fn parent(path: &Path) -> anyhow::Result<PathBuf> {
    Ok(std::path::absolute(path)?.parent().context("the root directory cannot be used")?.into())
}

/// Passes on what is read through it.
struct Tee<R, W>(R, W);

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1
            .write_all(&buffer[..length])
            .map_err(|error| io::Error::other(format!("cannot write to stdout: {error}")))?;
        Ok(length)
    }
}

/// It is checked as it passes, so the exit status says whether it is whole.
fn backup_to_stdout(client: &AdminClient) -> anyhow::Result<()> {
    ensure!(!io::stdout().is_terminal(), "a backup is not for a terminal; send stdout to a file or a pipe");
    let stream = ProgressBar::no_length().wrap_read(client.stream(ROUTE)?);
    let checked = BackupReader::new(BufReader::with_capacity(PIECE_BYTES, Tee(stream, io::stdout().lock())));
    let entries = checked.and_then(BackupReader::verify).context("the backup broke off")?;
    io::stdout().flush()?;
    output::notice(format!("{entries} entries were written"));
    Ok(())
}

fn open(file: &Path) -> anyhow::Result<Box<dyn Read>> {
    if file == "-" {
        return Ok(Box::new(ProgressBar::no_length().wrap_read(io::stdin().lock())));
    }
    let source = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(Box::new(ProgressBar::new(source.metadata()?.len()).wrap_read(BufReader::new(source))))
}

pub fn backup(client: &AdminClient, BackupArgs { file }: BackupArgs) -> anyhow::Result<()> {
    if file == Path::new("-") {
        return backup_to_stdout(client);
    }
    ensure!(!file.exists(), "{} exists already", file.display());
    let directory = parent(&file)?;
    let cleanup = RemoveIfInterrupted::start()?;
    let mut partial = tempfile::NamedTempFile::new_in(&directory)
        .with_context(|| format!("cannot write in {}", directory.display()))?;
    cleanup.remove(partial.path());
    let mut stream = ProgressBar::no_length().wrap_read(client.stream(ROUTE)?);
    let bytes =
        std::io::copy(&mut stream, &mut partial).context("the backup broke off; the broker's log may say why")?;
    partial.as_file().sync_all()?;
    partial.rewind()?;
    let entries = BackupReader::new(BufReader::new(partial.as_file()))?.verify()?;
    partial.persist_noclobber(&file)?;
    File::open(directory)?.sync_all()?;
    output::line(format!("{entries} entries, {}, are in {}", BinaryBytes(bytes), file.display()))
}

pub async fn restore(RestoreArgs { file, data_dir }: RestoreArgs) -> anyhow::Result<()> {
    ensure!(
        fs::read_dir(&data_dir).map_or(!data_dir.exists(), |mut files| files.next().is_none()),
        "{} is not empty",
        data_dir.display()
    );
    let reader = BackupReader::new(open(&file)?).with_context(|| file.display().to_string())?;
    // Built inside, since the directory may be a mount point. Segments without a manifest stop a
    // start, so the manifest is moved last.
    let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&data_dir);
    created.with_context(|| format!("cannot create {}", data_dir.display()))?;
    let cleanup = RemoveIfInterrupted::start()?;
    let partial = tempfile::tempdir_in(&data_dir).with_context(|| format!("cannot write in {}", data_dir.display()))?;
    cleanup.remove(partial.path());
    reader.restore(partial.path(), store_options(Access::Write)).await.with_context(|| file.display().to_string())?;
    let mut names: Vec<_> =
        fs::read_dir(partial.path())?.map(|file| Ok(file?.file_name())).collect::<anyhow::Result<_>>()?;
    names.sort_by_key(|name| name == "MANIFEST");
    for name in names {
        fs::rename(partial.path().join(&name), data_dir.join(&name))?;
        File::open(&data_dir)?.sync_all()?;
    }
    File::open(parent(&data_dir)?)?.sync_all()?;
    output::line(format!("Restored; start it with: ebbline serve --data-dir {}", data_dir.display()))
}
