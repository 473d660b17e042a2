//! `canwarren fleet push`: signed rules for one vehicle or a group.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::error::ErrorKind;
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::ordering::{Exit, OrderFlags, URL_VARIABLE, quoted};
use crate::cli::flags::connection::unplaced;
use crate::config::{self, Source, read_at_most};
use crate::fleet::Reply;
use crate::limits::remote::MAX_DBC_BYTES;
use crate::order::{Outcome, Rules, Task};

/// Change what vehicles send, by signed rules that add to their own configuration
///
/// The rules replace any that were pushed before. They wait at the broker for a vehicle that is offline.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  canwarren fleet push mqtt://127.0.0.1 --vehicle van-17 --key minisign.key rules.toml
  canwarren fleet push mqtt://127.0.0.1 --group vans.txt --key minisign.key --withdraw

Exit status: 0 if all have applied them, 3 if any has refused, 4 if any has yet to answer, and 1 for other failures.")]
pub struct Args {
    #[command(flatten)]
    order: OrderFlags,
    /// TOML with [[send]], [[computed]], [[alert]], [[capture]], [map], and [[bus]] for DBC files
    rules: Option<PathBuf>,
    /// A vehicle to send them to; may be repeated
    #[arg(long, value_name = "NAME", required_unless_present = "group")]
    vehicle: Vec<String>,
    /// A file that names vehicles, one a line; may be repeated
    #[arg(long, value_name = "FILE")]
    group: Vec<PathBuf>,
    /// Take back all pushed rules, which leaves the vehicles' own configuration
    #[arg(long)]
    withdraw: bool,
}

impl Args {
    /// With the URL in the environment, clap takes the rules for it.
    fn sort_positionals(&mut self) -> Result<(), clap::Error> {
        let slip = |kind, text: &str| Err(clap::Error::raw(kind, format!("{text}\n")));
        let is_left_out = self.rules.is_none() && !self.order.url.contains("://");
        match std::env::var(URL_VARIABLE) {
            Ok(url) if is_left_out => self.rules = Some(std::mem::replace(&mut self.order.url, url).into()),
            Err(_) if is_left_out && !self.withdraw => {
                return slip(
                    ErrorKind::MissingRequiredArgument,
                    &format!("give the broker's URL, or set {URL_VARIABLE}"),
                );
            }
            _ => {}
        }
        match (&self.rules, self.withdraw) {
            (None, false) => slip(ErrorKind::MissingRequiredArgument, "give a file of rules, or --withdraw"),
            (Some(_), true) => slip(ErrorKind::ArgumentConflict, "--withdraw takes no file of rules"),
            _ => Ok(()),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(mut args: Args) -> anyhow::Result<()> {
    args.sort_positionals().unwrap_or_else(|slip| slip.exit());
    let (vehicles, wait) = (vehicles(&args)?, args.order.wait);
    let rules = args.rules.as_deref().map(read_rules).transpose()?.unwrap_or_default();
    let what = if rules.is_withdrawal() { "the withdrawal".into() } else { format!("rules {}", rules.digest()) };
    let (mut orders, mut out) = (args.order.sign(&vehicles, Task::Rules(rules))?, io::stdout());
    let held = orders.hold_back().await;
    held.iter().try_for_each(|(vehicle, cause)| writeln!(out, "{vehicle}: not sent: {cause}"))?;
    if orders.signed.is_empty() {
        Exit::Refused.now();
    }
    let mut sent = orders.send(None).await?;
    info!("the broker has {what}, with the serial {}", orders.order.serial);

    let (deadline, mut has_refusal) = (Instant::now() + wait, !held.is_empty());
    while sent.unanswered().next().is_some() {
        match sent.next(deadline).await {
            Ok(Some(Reply::Answer { vehicle, outcome: Outcome::Applied { warnings } })) => {
                writeln!(out, "{vehicle}: applied")?;
                warnings.iter().try_for_each(|warning| writeln!(out, "{vehicle}: warning: {}", quoted(warning)))?;
            }
            Ok(Some(Reply::Answer { vehicle, outcome: Outcome::Refused { cause } })) => {
                has_refusal = true;
                writeln!(out, "{vehicle}: refused: {}", quoted(&cause))?;
            }
            Ok(Some(_)) => {}
            Ok(None) => break,
            Err(cause) => {
                warn!("cannot wait for answers any longer: {cause}");
                break;
            }
        }
    }
    let unanswered = Vec::from_iter(sent.unanswered().map(str::to_owned));
    sent.close().await;
    for (vehicle, state) in orders.follow_up(&unanswered).await? {
        writeln!(out, "{vehicle}: {state}")?;
    }
    match (has_refusal, unanswered.is_empty()) {
        (true, _) => Exit::Refused.now(),
        (false, false) => Exit::Unanswered.now(),
        (false, true) => Ok(()),
    }
}

fn vehicles(args: &Args) -> anyhow::Result<Vec<String>> {
    let mut names = BTreeSet::new();
    for name in &args.vehicle {
        names.insert(config::word(&Source::default(), &unplaced(name.clone())).context("--vehicle")?);
    }
    for path in &args.group {
        for (number, line) in (1..).zip(Source::read(path)?.text().lines()) {
            let name = line.split('#').next().unwrap_or_default().trim();
            if !name.is_empty() {
                let name = config::word(&Source::default(), &unplaced(name.to_owned()));
                names.insert(name.with_context(|| format!("{}:{number}", path.display()))?);
            }
        }
    }
    ensure!(!names.is_empty(), "the group names no vehicle");
    Ok(names.into_iter().collect())
}

/// Rules that every vehicle would refuse are not sent.
fn read_rules(path: &Path) -> anyhow::Result<Rules> {
    let source = Source::read(path)?;
    let dbc_names = config::dbc_names(&source).unwrap_or_else(|cause| {
        error!("refused before sending: {cause}");
        Exit::Refused.now()
    });
    let mut rules = Rules::new(&path.file_name().unwrap_or_default().to_string_lossy(), source.text());
    for name in dbc_names {
        let bytes = read_at_most(&source.resolve(Path::new(name.get_ref())), MAX_DBC_BYTES as u64);
        rules.add_file(name.get_ref(), &bytes.map_err(|cause| source.error(name.span(), cause))?)?;
    }
    Ok(rules)
}
