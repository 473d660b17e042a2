//! `canwarren unpack`: the fleet's side of an uplink.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};

use super::flags::connection::{ConnectionFlags, check_patterns, reversible_template, unplaced};
use super::flags::time_range::{Bound, TimeRange};
use super::output::part_file::PartFile;
use super::output::{CANNOT_WRITE, Format, OutputFlags};
use super::process::unix_signals::{Signals, exit_on_stop};
use crate::client::{Durable, Endpoint, Login, Subscription, TopicTemplate};
use crate::codec::batch::Batch;
use crate::config::{self, Source, postgres};
use crate::fleet::{self, CaptureFolder, Database, Output, Server, Unpacker};
use crate::limits::uplink::MAX_BATCH_BYTES;
use crate::table::{Columns, CsvTable, LinesToTable};
use crate::topic::{self, Patterns, check_pattern};

const BATCHES: &str = "*.packed";
const REPORTS: [&str; 4] = ["*.gateway.loss", "*.alert.#", "*.diagnostics.#", "*.capture.#"];
/// A transaction can hold only what the broker lets out ahead of its acknowledgements.
const DATABASE_PREFETCH: u16 = 2048;

/// On the fleet's side: turn vehicles' packed batches back into JSON lines, a table, plain messages or rows in PostgreSQL
///
/// It declares and binds a durable queue, or keeps an MQTT session, so that nothing is missed while it is away.
/// Losses, alerts, faults and VINs are printed too, and captures become files. Every line has `vehicle`, and an `id` that is the same
/// if it comes twice.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  canwarren unpack amqps://store@fleet.example.com/vehicles --password-file secret >> samples.jsonl
  canwarren unpack mqtt://127.0.0.1 --republish
  canwarren unpack mqtt://127.0.0.1 --to postgres://store@127.0.0.1/fleet
  canwarren unpack saved-batch.cwb --output samples.parquet")]
pub struct Args {
    /// The fleet's broker (amqp, amqps, mqtt or mqtts); or a file with one batch, or - for standard input
    #[arg(env = "CANWARREN_URL", hide_env_values = true)]
    url: String,
    /// Publish the samples on the same broker, as VEHICLE.TOPIC, in place of printing them
    #[arg(long, conflicts_with_all = ["format", "output"])]
    republish: bool,
    #[command(flatten)]
    output: OutputFlags,
    /// Store samples and events in this database, as in postgres://user@host/database?sslmode=require
    ///
    /// For a file it may be a time instead, as for --from. What comes at or after it is left out.
    #[arg(long, value_name = "TIME|URL", allow_hyphen_values = true)]
    to: Option<String>,
    /// For a file: leave out what comes before this time, a span from the start such as 90s or a UTC date
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<Bound>,
    /// The folder for the vehicles' captures, which is made when the first one comes
    #[arg(long, value_name = "DIR", default_value = "captures")]
    captures: PathBuf,
    /// What to take, with the vehicle as the first word; may be repeated [default: *.packed *.gateway.loss *.alert.# *.diagnostics.# *.capture.#; for a database, #]
    #[arg(long, value_name = "PATTERN")]
    topic: Vec<String>,
    /// The name of the AMQP queue, which several may share, or of the MQTT session
    #[arg(long, value_name = "NAME", default_value = "canwarren.unpack")]
    queue: String,
    /// AMQP: make the queue a quorum queue, which outlives a node of a cluster
    #[arg(long)]
    quorum: bool,
    /// AMQP: the exchange that the vehicles publish to [default: amq.topic]
    #[arg(long, value_name = "NAME")]
    exchange: Option<String>,
    /// MQTT: share the subscription with others, each under a name of its own
    #[arg(long, value_name = "NAME")]
    member: Option<String>,
    /// The vehicles' `topic_template`, if they have one
    #[arg(long, value_name = "TEMPLATE")]
    topic_template: Option<String>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (server, until) = match &args.to {
        Some(url) if postgres::is_url(url) => (Some(postgres::server(url).context("--to")?), None),
        // clap would repeat the value, which may be a connection string with a password.
        Some(time) => (None, Some(time.parse().unwrap_or_else(|advice| refuse_to(advice)))),
        None => (None, None),
    };
    let format = args.output.checked_format()?;
    let has_other_output = args.republish || args.output.file().is_some() || format != Format::Json;
    ensure!(server.is_none() || !has_other_output, "a database takes the place of --republish, --format and --output");
    if args.output.file().is_none() {
        exit_on_stop()?;
    }
    if args.url.contains(['@', ':']) && !Path::new(&args.url).exists() {
        ensure!(
            args.from.is_none() && until.is_none(),
            "a time in --from or --to is for a file: the broker would forget what it leaves out. \
             Store everything, and choose from that"
        );
        return subscribe(args, server);
    }
    let (mut batch, bytes) = read_batch(&args.url)?;
    choose(&mut batch, &args.topic, TimeRange::new(args.from, until))?;
    match server {
        Some(server) => store_batch(batch, &bytes, server),
        None => (args.output.open([Path::new(&args.url)])?)
            .fill_from_lines(args.output.format(), |lines| fleet::write_lines(&batch, lines).context(CANNOT_WRITE)),
    }
}

fn refuse_to(advice: &str) -> ! {
    let mistake = format!("--to takes a URL that starts with postgres://, or a time; for a time, {advice}\n");
    clap::Error::raw(clap::error::ErrorKind::InvalidValue, mistake).exit()
}

fn read_batch(name: &str) -> anyhow::Result<(Batch, Vec<u8>)> {
    let mut bytes = Vec::new();
    match name {
        "-" => _ = std::io::stdin().take(MAX_BATCH_BYTES as u64 + 1).read_to_end(&mut bytes)?,
        _ => bytes = config::read_at_most(Path::new(name), MAX_BATCH_BYTES as u64)?,
    }
    Ok((Batch::decode(&bytes).with_context(|| format!("cannot unpack {name}"))?, bytes))
}

/// As at a broker, a pattern starts with the vehicle, and `*.packed` takes a whole batch.
fn choose(batch: &mut Batch, patterns: &[String], mut range: TimeRange) -> anyhow::Result<()> {
    range.check()?;
    let mut chosen = Patterns::default();
    for pattern in patterns {
        check_pattern(pattern).map_err(anyhow::Error::msg).context("--topic")?;
        chosen.insert(pattern, ());
    }
    let mut is_chosen = |topic: &str| chosen.matches(&format!("{}.{topic}", batch.vehicle));
    let takes_all = patterns.is_empty() || is_chosen(topic::PACKED);
    let signals = Vec::from_iter(batch.descriptions.iter().map(|it| takes_all || is_chosen(&it.topic)));
    fleet::retain(batch, |_, sample| range.contains(sample.time_us) && signals[sample.signal.index()]);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn store_batch(batch: Batch, bytes: &[u8], server: Server) -> anyhow::Result<()> {
    let mut database = open_database(server).await?;
    database.add_batch(batch, bytes);
    database.commit_and_close().await.context("cannot store the whole batch")
}

async fn open_database(server: Server) -> anyhow::Result<Database> {
    let context = format!("cannot store in {server}");
    Database::open(server).await.context(context)
}

#[tokio::main(flavor = "current_thread")]
async fn subscribe(args: Args, server: Option<Server>) -> anyhow::Result<()> {
    let source = Source::default();
    source.check_name(&unplaced(args.queue.clone()), "a queue").context("--queue")?;
    if let Some(member) = &args.member {
        source.check_name(&unplaced(member.clone()), "a member").context("--member")?;
    }
    let endpoint = args.connection.endpoint(args.url, args.exchange)?;
    check_patterns(&args.topic, &endpoint).context("--topic")?;
    if endpoint.is_mqtt() {
        ensure!(!args.quorum, "--quorum is for AMQP; MQTT has no queues");
    } else {
        ensure!(args.member.is_none(), "--member is for MQTT; over AMQP, all that name one --queue share it");
    }
    let template = reversible_template(args.topic_template, &endpoint)?;

    let usual = std::iter::once(BATCHES).chain(REPORTS.into_iter().filter(|_| !args.republish)).map(str::to_owned);
    let patterns = match (args.topic.is_empty(), &server) {
        (true, None) => usual.collect(),
        (true, Some(_)) => vec!["#".to_owned()],
        (false, _) => args.topic,
    };
    let patterns: Vec<_> = patterns.iter().map(|pattern| template.pattern(pattern)).collect();
    check_patterns(&patterns, &endpoint).context("--topic-template")?;
    let client_id = args.member.iter().fold(args.queue.clone(), |name, member| format!("{name}.{member}"));
    let durable =
        Durable { name: args.queue, quorum: args.quorum, member: args.member, max_body_bytes: MAX_BATCH_BYTES };
    let prefetch = server.is_some().then_some(DATABASE_PREFETCH);
    let subscription = Subscription { patterns, durable: Some(durable), prefetch, ..Subscription::default() };
    let login = Login { client_id, will: None, subscription: Some(subscription) };
    if server.is_some() {
        check_writable(&args.captures)?;
    }
    let subscriber = Subscriber { endpoint: &endpoint, login, template, captures: CaptureFolder::new(args.captures) };
    if let Some(server) = server {
        return Err(subscriber.run(Output::Database(open_database(server).await?.into())).await);
    }
    if args.republish {
        return Err(subscriber.run(Output::Republish).await);
    }
    if let Some(path) = args.output.file() {
        return subscriber.collect(PartFile::beside(path)?, &args.output).await;
    }
    ensure!(args.output.format() != Format::Parquet, "Parquet can be read only once it is whole; add --output FILE");
    let out = args.output.open([])?.writer()?;
    let mut lines: Box<dyn Write> = match args.output.format() {
        Format::Csv => Box::new(LinesToTable::new(Box::new(CsvTable::new(out, Columns::OfFleet)))),
        _ => out,
    };
    Err(subscriber.run(Output::Lines(&mut lines)).await)
}

/// A capture that cannot be written holds up all that is behind it, so that is better found out at the start.
fn check_writable(captures: &Path) -> anyhow::Result<()> {
    let folder = std::path::absolute(captures)?;
    let existing = folder.ancestors().find(|it| it.exists()).unwrap_or(&folder);
    let advice = || format!("cannot write captures in {}; name a folder for them with --captures", folder.display());
    tempfile::tempfile_in(existing).map(drop).with_context(advice)
}

struct Subscriber<'a> {
    endpoint: &'a Endpoint,
    login: Login,
    template: TopicTemplate,
    captures: CaptureFolder,
}

impl<'a> Subscriber<'a> {
    /// Returns only if it fails.
    async fn run(self, output: Output<'a>) -> anyhow::Error {
        let Subscriber { endpoint, login, template, captures } = self;
        let failure = tokio::select! {
            failure = Unpacker::new(endpoint, login, template.clone(), output, captures).run() => failure,
            never = fleet::keep_presence_queue(endpoint, &template) => match never {},
        };
        explained(failure, format!("cannot subscribe at {endpoint}"))
    }

    /// Gathers lines until it is stopped, and then writes the output file from them.
    async fn collect(self, mut part: PartFile, output: &OutputFlags) -> anyhow::Result<()> {
        let mut signals = Signals::catch()?;
        let failure = tokio::select! {
            failure = self.run(Output::Lines(&mut part)) => Some(failure),
            _ = signals.next() => None,
        };
        if let Some(failure) = failure {
            if part.is_empty() {
                part.remove()?;
            }
            return Err(failure);
        }
        output.open([])?.fill_from_lines(output.format(), |lines| part.copy_to(lines).context(CANNOT_WRITE))?;
        Ok(part.remove()?)
    }
}

/// A fault of the output stays what it is, so that a closed pipe ends the command quietly.
fn explained(error: fleet::Error, context: String) -> anyhow::Error {
    match error {
        fleet::Error::Output(error) => anyhow!(error).context(CANNOT_WRITE),
        other => anyhow!(other).context(context),
    }
}
