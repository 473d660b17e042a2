//! The flags that choose the DBC files and the configuration, which several commands share.

use std::path::PathBuf;

use anyhow::ensure;

use crate::config::signals::{Flags, MODEL_YEARS};
use crate::config::{self, Config};
use crate::dbc::TextEncoding;
use crate::signals::Catalogue;

#[derive(Clone, clap::Args)]
pub struct SignalFlags {
    /// A configuration file, in TOML
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A DBC file that applies to every bus; may be repeated
    #[arg(long, value_name = "FILE")]
    dbc: Vec<PathBuf>,
    /// Match every extended id by its J1939 PGN, whatever the DBC says
    #[arg(long)]
    j1939: bool,
    /// The DBC files' character encoding, such as gbk or windows-1252 [default: detected]
    #[arg(long, value_name = "NAME")]
    encoding: Option<TextEncoding>,
    /// Signals that need no DBC, for every bus: a built-in profile, or an OBDb signal set; may be repeated
    #[arg(long, value_name = "obd2|j1939|FILE")]
    profile: Vec<PathBuf>,
    /// The vehicle's model year, which chooses among the commands of an OBDb signal set
    #[arg(long, value_name = "N", value_parser = model_years())]
    model_year: Option<u16>,
}

fn model_years() -> clap::builder::RangedI64ValueParser<u16> {
    clap::value_parser!(u16).range(i64::from(*MODEL_YEARS.start())..=i64::from(*MODEL_YEARS.end()))
}

impl SignalFlags {
    /// The file that `--config` names, or an empty configuration.
    pub fn load_config(&self) -> Result<Config, config::Error> {
        self.config.as_deref().map_or_else(|| Ok(Config::default()), Config::load)
    }

    pub fn flags(&self) -> Flags {
        Flags {
            dbc: self.dbc.clone(),
            j1939: self.j1939,
            encoding: self.encoding,
            profiles: self.profile.clone(),
            model_year: self.model_year,
            ..Flags::default()
        }
    }

    /// Loads the signals and logs any warnings. Fails if no DBC file is named.
    pub fn catalogue(&self) -> anyhow::Result<Catalogue> {
        self.catalogue_of(&self.load_config()?)
    }

    pub fn catalogue_of(&self, config: &Config) -> anyhow::Result<Catalogue> {
        ensure!(
            !self.dbc.is_empty() || !self.profile.is_empty() || !config.bus.is_empty() || config.declares_series(),
            "name a DBC file: pass --dbc FILE, --profile NAME, or --config FILE with a [[bus]]"
        );
        let mut catalogue = config::signals::catalogue(config, &self.flags())?;
        log_warnings(&mut catalogue);
        Ok(catalogue)
    }
}

pub fn log_warnings(catalogue: &mut Catalogue) {
    catalogue.take_warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
}
