//! Where a command's output goes. This file has the flags `--format` and `--output`.

pub mod destination;
pub mod part_file;
pub mod sample_writer;
pub mod screen;

use std::io;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::ValueEnum;

use self::destination::Destination;
use crate::table::{self, Columns, CsvTable, ParquetTable, Table};

pub const CANNOT_WRITE: &str = "cannot write the output";

/// A file with one of these endings is expected to be in a certain format. Any other name promises nothing.
const FORMAT_ENDINGS: &str = "7z arrow asc avro blf bz2 csv db dbc duckdb feather gz h5 hdf5 html json jsonl lz4 mat mdf \
                              mf4 npy npz ods orc parq parquet pcap pcapng pdf pickle pkl pq sqlite tar tgz toml trc \
                              tsv xls xlsx xml xz yaml zip zst zstd";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[value(alias = "jsonl")]
    Json,
    Csv,
    Parquet,
}

#[derive(Clone, clap::Args)]
pub struct OutputFlags {
    /// How to write the samples [default: by the ending of --output, or else json]
    #[arg(long)]
    format: Option<Format>,
    /// Write to this file, which appears only once it is whole [default: standard output]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl OutputFlags {
    pub fn format(&self) -> Format {
        self.checked_format().unwrap_or(Format::Json)
    }

    /// Fails if the file's name promises a format that is not written.
    pub fn checked_format(&self) -> anyhow::Result<Format> {
        choose_format(self.format, self.file(), Format::Json)
    }

    /// `None` for standard output.
    pub fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != "-")
    }

    /// `inputs` are the files that the command reads, which the output must not replace.
    pub fn open<'a>(&self, inputs: impl IntoIterator<Item = &'a Path>) -> anyhow::Result<Destination> {
        let (destination, format) = (Destination::open(self.file(), inputs)?, self.checked_format()?);
        ensure!(
            format != Format::Parquet || !destination.is_terminal(),
            "Parquet is not text; name a file for it with --output"
        );
        Ok(destination)
    }
}

/// The format that `--format` names, or else the one that the file's ending names, or else the `default`.
pub fn choose_format<F: ValueEnum>(flag: Option<F>, file: Option<&Path>, default: F) -> anyhow::Result<F> {
    let ending = file.and_then(Path::extension).unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    if let Some(format) = flag.or_else(|| F::from_str(&ending, false).ok()) {
        return Ok(format);
    }
    let names = F::value_variants().iter().filter_map(|format| Some(format.to_possible_value()?.get_name().to_owned()));
    ensure!(
        !FORMAT_ENDINGS.split(' ').any(|known| known == ending),
        "--output ends in .{ending}, which names no format that this command writes; \
         change the ending, or choose with --format {}",
        Vec::from_iter(names).join("|")
    );
    Ok(default)
}

impl Format {
    /// `None` for JSON.
    pub fn table(self, out: table::Output, columns: Columns) -> io::Result<Option<Box<dyn Table>>> {
        Ok(match self {
            Format::Json => None,
            Format::Csv => Some(Box::new(CsvTable::new(out, columns))),
            Format::Parquet => Some(Box::new(ParquetTable::new(out, columns)?)),
        })
    }
}
