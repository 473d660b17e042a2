//! Where `unpack` keeps a subscription's lines until it is stopped and can write `--output`.
//!
//! The broker forgets a message once it is acknowledged, so its lines must be on disk by then, though the output file
//! cannot be. After a kill or a power cut, the next run carries on with the same part file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tracing::info;

pub struct PartFile {
    path: PathBuf,
    file: File,
}

impl PartFile {
    pub fn beside(output: &Path) -> anyhow::Result<PartFile> {
        ensure!(!output.exists(), "{} exists, and the broker could not send its samples again", output.display());
        let path = std::path::absolute(output)?.with_added_extension("part");
        let file = File::options().read(true).append(true).create(true).open(&path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        file.try_lock().with_context(|| format!("cannot lock {}; is another unpack writing it?", path.display()))?;
        File::open(path.parent().unwrap_or(&path))?.sync_all()?;

        // A line that was cut short was never acknowledged, so it will come again.
        let (mut reader, mut line, mut whole_bytes) = (BufReader::new(&file), Vec::new(), 0);
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            whole_bytes += line.len() as u64;
            line.clear();
        }
        file.set_len(whole_bytes)?;
        info!("collecting in {}; stop with Ctrl-C or SIGTERM to get {}", path.display(), output.display());
        Ok(PartFile { path, file })
    }

    pub fn copy_to(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.file.rewind()?;
        io::copy(&mut self.file, out).map(drop)
    }

    pub fn is_empty(&self) -> bool {
        self.file.metadata().is_ok_and(|it| it.len() == 0)
    }

    pub fn remove(self) -> io::Result<()> {
        std::fs::remove_file(self.path)
    }
}

impl Write for PartFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.sync_data()
    }
}
