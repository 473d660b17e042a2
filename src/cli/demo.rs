//! `canwarren demo`: the whole gateway on a simulated car.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use super::output::screen::Screen;
use super::process::unix_signals::Signals;
use super::run::ListenerFlags;
use crate::config::signals::Flags;
use crate::config::{self, Config, Overrides, Protocol};
use crate::gateway::{DemoCar, Gateway};
use crate::local::Core;

pub const DBC: &[u8] = include_bytes!("../../dbc/demo_car.dbc");
/// What the page plots when it is opened by the demo's link.
const FIRST_VIEW: &str = "car.tyre.front_left&car.motion.speed&car.motion.acceleration&span=240";
const LOW_KPA: f64 = 200.0;
const FULL_BAR_KPA: f64 = 260.0;
const BAR_CELLS: usize = 26;

/// Run the whole gateway on a simulated car; needs no hardware, root or configuration
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    listeners: ListenerFlags,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut signals = Signals::catch()?;
    let data_dir = tempfile::Builder::new().prefix("canwarren-demo-").tempdir()?;
    let rules = format!(
        "[gnss]
        [[computed]]
        topic = 'car.battery.power'
        value = 'car.battery.voltage * car.battery.current / 1000'
        unit = 'kW'
        resolution = 0.001
        [[alert]]
        name = 'low_tyre'
        topic = 'car.tyre.*'
        below = {LOW_KPA}
        hysteresis = 10
        hold = '2s'
        [[capture]]
        name = 'hard_brake'
        when = 'car.motion.acceleration < -4'
        per_hour = 20
        [recorder]
        quota = '50 MB'"
    );
    let overrides = Overrides {
        signals: Flags { dbc_bytes: vec![("demo_car.dbc".into(), DBC.into())], obd2_events: true, ..Flags::default() },
        data_dir: Some(data_dir.path().into()),
        any_port: true,
        ..args.listeners.overrides()
    };
    let settings = Config::parse(config::Source::new(Path::new("demo"), rules))?.settings(&overrides)?;
    // The position is the made-up car's, not gpsd's.
    let gateway = Gateway::start(config::Settings { gpsd: None, ..settings })?;
    gateway.play(DemoCar { bus: "demo", has_past: true });
    print_instructions(&gateway)?;

    let (mut screen, in_place) = (Screen::default(), std::io::stdout().is_terminal());
    loop {
        tokio::select! {
            _ = signals.next() => return Ok(()),
            () = tokio::time::sleep(Duration::from_millis(if in_place { 200 } else { 1000 })) => {}
        }
        let rows = gateway.remote().call(tyre_rows).await.unwrap_or_default();
        if in_place { screen.draw(&rows)? } else { writeln!(std::io::stdout(), "{}\n", rows.join("\n"))? }
    }
}

fn print_instructions(gateway: &Gateway) -> std::io::Result<()> {
    let mut out = std::io::stdout().lock();
    writeln!(out, "\nA simulated car is driving, with a slow puncture. Ctrl-C stops it. In another terminal, try:\n")?;
    if let Some(address) = gateway.address(Protocol::Amqp) {
        writeln!(out, "  canwarren sub 'car.#' --watch --url amqp://{address}")?;
        writeln!(out, "  amqp-consume -u amqp://{address} -e amq.topic -r 'car.tyre.#' -- sh -c 'cat; echo'")?;
    }
    if let Some(address) = gateway.address(Protocol::Mqtt) {
        writeln!(out, "  mosquitto_sub -h {} -p {} -t 'car/tyre/#' -v", address.ip(), address.port())?;
    }
    if let Some(address) = gateway.address(Protocol::Http) {
        writeln!(out, "  canwarren explain car.tyre.front_left --http {address}")?;
        writeln!(out, "\nOr watch it in a browser: http://{address}/#{FIRST_VIEW}")?;
    }
    writeln!(out)
}

fn tyre_rows(Core { pipeline, broker, .. }: &mut Core) -> Vec<String> {
    let (dictionary, mut rows) = (broker.dictionary(), Vec::new());
    pipeline.catalogue().current(
        broker.now(),
        |signal| dictionary.get(signal).topic.starts_with("car.tyre."),
        |sample, _| {
            let description = dictionary.get(sample.signal);
            rows.extend(description.value(&sample).map(|kpa| {
                let bar = "█".repeat(BAR_CELLS.min((kpa / FULL_BAR_KPA * BAR_CELLS as f64) as usize));
                format!(
                    "  {:<21} {kpa:5.1} kPa  {bar:<BAR_CELLS$} {}",
                    description.topic,
                    if kpa < LOW_KPA { "LOW" } else { "" }
                )
            }));
        },
    );
    rows
}
