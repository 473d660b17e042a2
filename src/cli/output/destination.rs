//! An output file that appears whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use nix::fcntl::{AT_FDCWD, AtFlags};
use tempfile::TempPath;

use super::{CANNOT_WRITE, Format};
use crate::table::{self, Columns, LinesToTable};

pub struct Destination {
    file: File,
    /// `None` for standard output, a pipe or a device, which are written directly.
    pending: Option<Pending>,
}

/// A file that has yet to get its name.
struct Pending {
    path: PathBuf,
    /// Where the file system allows it the file has no name meanwhile, so that not even a kill leaves anything behind.
    hidden_name: Option<TempPath>,
}

impl Destination {
    /// Standard output if there is no `path`, or it is `-`. The file must not replace any of the `inputs`.
    pub fn open<'a>(path: Option<&Path>, inputs: impl IntoIterator<Item = &'a Path>) -> anyhow::Result<Destination> {
        let Some(path) = path.filter(|path| *path != "-") else {
            return Ok(Destination { file: io::stdout().as_fd().try_clone_to_owned()?.into(), pending: None });
        };
        let identity = |path: &Path| {
            let path = if path == "-" { Path::new("/dev/stdin") } else { path };
            path.metadata().ok().map(|it| (it.dev(), it.ino()))
        };
        let is_input = path.is_file() && inputs.into_iter().any(|input| identity(input) == identity(path));
        ensure!(!is_input, "--output would replace {}, which is being read", path.display());
        Destination::create(path).with_context(|| format!("cannot write {}", path.display()))
    }

    fn create(path: &Path) -> io::Result<Destination> {
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|it| !it.is_file()) || path.starts_with("/dev/fd") || path == "/dev/stdout" {
            return Ok(Destination { file: File::options().append(true).open(path)?, pending: None });
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = folder_of(&path);
        let (file, hidden_name) = match File::options().write(true).custom_flags(nix::libc::O_TMPFILE).open(folder) {
            Ok(file) => (file, None),
            // A file with a name would fail too, and its error would quote a name that the user never gave.
            Err(error) if is_unwritable_folder(&error) => return Err(error),
            Err(_) => {
                let (file, name) =
                    hidden().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?.into_parts();
                (file, Some(name))
            }
        };
        if let Some(existing) = existing {
            // A file system that has no permissions refuses this, and then there are none to keep.
            _ = file.set_permissions(existing.permissions());
        }
        Ok(Destination { file, pending: Some(Pending { path, hidden_name }) })
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    pub fn writer(&self) -> io::Result<table::Output> {
        Ok(Box::new(self.file.try_clone()?))
    }

    /// Writes the whole output, from the JSON lines of a fleet's samples that `produce` gives.
    pub fn fill_from_lines(
        self,
        format: Format,
        produce: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        match format.table(self.writer()?, Columns::OfFleet)?.map(LinesToTable::new) {
            None => produce(&mut &self.file)?,
            Some(mut table) => {
                produce(&mut table)?;
                table.finish().context(CANNOT_WRITE)?;
            }
        }
        self.keep().context(CANNOT_WRITE)
    }

    /// A nameless file for work in progress. It lies beside the output if it can, since `/tmp` may be in memory.
    pub fn scratch_file(&self) -> io::Result<File> {
        self.pending.as_ref().map_or_else(tempfile::tempfile, |it| tempfile::tempfile_in(folder_of(&it.path)))
    }

    /// Gives the file its name, in place of any file that had it. Without this call, nothing appears.
    pub fn keep(self) -> io::Result<()> {
        let Some(Pending { path, hidden_name }) = self.pending else { return Ok(()) };
        self.file.sync_all()?;
        // A link cannot replace a file, so a nameless one gets a hidden name first.
        let open_file = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let link =
            |name: &Path| Ok(nix::unistd::linkat(AT_FDCWD, &*open_file, AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?);
        let hidden_name = match hidden_name {
            Some(name) => name,
            None => hidden().make_in(folder_of(&path), link)?.into_temp_path(),
        };
        hidden_name.persist(&path)?;
        File::open(folder_of(&path))?.sync_all()
    }
}

fn is_unwritable_folder(error: &io::Error) -> bool {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied, ReadOnlyFilesystem};
    matches!(error.kind(), NotFound | NotADirectory | PermissionDenied | ReadOnlyFilesystem)
}

fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

fn hidden() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".canwarren-");
    builder
}
