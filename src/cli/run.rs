//! `canwarren run`: the gateway.

use std::path::PathBuf;
use std::pin::pin;

use tokio::sync::{mpsc, oneshot};
use tracing::{error, info, warn};

use super::flags::signals::{SignalFlags, log_warnings};
use super::flags::time_range::TimeRange;
use super::log_input::LogInput;
use super::process::systemd;
use super::process::unix_signals::{Signal, Signals};
use crate::config::{self, Address, Overrides, Settings};
use crate::gateway::{DemoCar, Gateway, Reloaded, Replay, ReplayBatch};
use crate::source::Speed;

const BATCHES_AHEAD: usize = 2;

/// Run the gateway: read CAN buses or a log, and serve their values
///
/// Flags override the configuration file. With no bus it is a plain broker. SIGHUP reloads the configuration and
/// the DBC files.
#[derive(clap::Args)]
#[command(mut_arg("from", |it| it.requires("replay")), mut_arg("to", |it| it.requires("replay")))]
#[command(after_help = "Examples:
  canwarren run --can can0 --dbc car.dbc
  canwarren run --replay drive.log --dbc car.dbc --speed max --wait-for 1
  canwarren run --config /etc/canwarren/canwarren.toml")]
pub struct Args {
    #[command(flatten)]
    settings: SettingsFlags,
    /// Play a log, in one or more files, or - for standard input, in place of the configured buses
    #[arg(long, value_name = "LOG", num_args = 1.., conflicts_with = "demo_car")]
    replay: Vec<PathBuf>,
    #[command(flatten)]
    range: TimeRange,
    /// Play the log this many times faster than it was recorded
    #[arg(long, value_name = "N|max", default_value = "1", requires = "replay")]
    speed: Speed,
    /// Start the log only once this many consumers are there
    #[arg(long, value_name = "N", default_value_t = 0, requires = "replay")]
    wait_for: usize,
    /// Exit once the subscribers and uplinks have taken the whole log, instead of serving on
    #[arg(long, requires = "replay")]
    exit_at_end: bool,
}

/// The flags that `check` shares.
#[derive(clap::Args)]
pub struct SettingsFlags {
    #[command(flatten)]
    pub signals: SignalFlags,
    /// A SocketCAN interface to read, in place of the configured ones; may be repeated
    #[arg(long, value_name = "IFACE")]
    can: Vec<String>,
    /// Play the made-up car of `demo` in place of the configured buses and gpsd. It needs no DBC file
    #[arg(long, conflicts_with = "can")]
    demo_car: bool,
    /// Where durable queues are kept [default: ~/.local/state/canwarren]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    listeners: ListenerFlags,
}

/// The flags that `demo` shares.
#[derive(clap::Args)]
pub struct ListenerFlags {
    /// Where AMQP 0-9-1 clients connect, or `off` [default: 127.0.0.1:5672]
    #[arg(long, value_name = "ADDR")]
    amqp: Option<Address>,
    /// Where MQTT clients connect, or `off` [default: 127.0.0.1:1883]
    #[arg(long, value_name = "ADDR")]
    mqtt: Option<Address>,
    /// Where the live page, status and metrics are served, or `off` [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    http: Option<Address>,
}

impl ListenerFlags {
    pub fn overrides(&self) -> Overrides {
        Overrides { amqp: self.amqp, mqtt: self.mqtt, http: self.http, ..Overrides::default() }
    }
}

impl SettingsFlags {
    /// Reads every file afresh. A replay stands in for the configured buses.
    pub fn load(&self, replaying: bool) -> Result<Settings, config::Error> {
        let (replaying, mut signals) = (replaying || self.demo_car, self.signals.flags());
        if self.demo_car {
            signals.dbc_bytes.push(("demo_car.dbc".into(), super::demo::DBC.into()));
            signals.obd2_events = true;
        }
        let overrides = Overrides {
            signals,
            without_gpsd: self.demo_car,
            interfaces: (replaying || !self.can.is_empty()).then(|| self.can.clone()),
            is_replay: replaying && self.can.is_empty(),
            data_dir: self.data_dir.clone(),
            ..self.listeners.overrides()
        };
        let mut settings = self.signals.load_config()?.settings(&overrides)?;
        // A log's frames would make `when` true, whatever the vehicle on a bus that is read beside it is doing.
        for poll in settings.polls.extract_if(.., |_| replaying) {
            info!("a log is being replayed, so the [bus.poll] of {} sends nothing", poll.interface);
        }
        log_warnings(&mut settings.catalogue);
        Ok(settings)
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut signals = Signals::catch()?;
    let load = || {
        let mut settings = args.settings.load(!args.replay.is_empty())?;
        settings.recorder.skip_own_recording(&args.replay);
        Ok(settings)
    };
    let settings = load()?;
    let log = (!args.replay.is_empty()).then(|| LogInput::open(&args.replay)?.within(&args.range)).transpose()?;
    let status = describe(&settings);
    let lone_interface = settings.catalogue.lone_interface().map(str::to_owned);
    let gateway = Gateway::start(settings)?;
    if args.settings.demo_car {
        gateway.play(DemoCar { bus: "demo", has_past: false });
    }
    info!("ready");
    systemd::ready(&status);

    let (report_failure, mut failure) = oneshot::channel();
    let (report_delivery, mut delivery) = oneshot::channel();
    if let Some(log) = log {
        if args.wait_for > 0 {
            info!("the replay starts when the number of consumers reaches {}", args.wait_for);
        }
        let (sender, batches) = mpsc::channel(BATCHES_AHEAD);
        let delivered = args.exit_at_end.then_some(report_delivery);
        gateway.play(Replay { batches, speed: args.speed, consumers: args.wait_for, delivered });
        // Not joined: reading standard input may never end.
        std::thread::Builder::new().name("log".into()).spawn(move || {
            read_log(log, lone_interface.as_deref(), &sender).map_err(|error| report_failure.send(error))
        })?;
    }
    let mut watchdog = pin!(systemd::feed_watchdog(gateway.remote()));
    let outcome = loop {
        tokio::select! {
            never = &mut watchdog => match never {},
            Ok(error) = &mut failure, if !failure.is_terminated() => break Err(error),
            // A log that could not be read to its end has ended too.
            Ok(()) = &mut delivery, if !delivery.is_terminated() => break failure.try_recv().map_or(Ok(()), Err),
            signal = signals.next() => match signal {
                Signal::Stop => break Ok(()),
                Signal::Reload => {
                    systemd::reloading();
                    systemd::ready(&reload(&gateway, load()).await);
                }
            },
        }
    };
    systemd::stopping();
    outcome
}

/// Applies the new settings, and returns the outcome as a line for `systemctl status`.
async fn reload(gateway: &Gateway, settings: Result<Settings, config::Error>) -> String {
    match settings {
        Ok(settings) => {
            let serving = describe(&settings);
            let Reloaded { need_restart, failures } = gateway.reload(settings).await;
            let failure = (!failures.is_empty()).then(|| format!("reloaded only in part: {}", failures.join("; ")));
            let mut status = failure.clone().unwrap_or(serving);
            for key in need_restart {
                warn!("{key} has changed, which takes effect only at a restart");
                status += &format!("; {key} awaits a restart");
            }
            match failure {
                Some(failure) => error!("{failure}"),
                None => info!("reloaded"),
            }
            status
        }
        Err(fault) => {
            let status = format!("not reloaded, the old configuration stays: {fault}");
            error!("{status}");
            status
        }
    }
}

fn describe(settings: &Settings) -> String {
    match settings.interfaces.as_slice() {
        [] => "serving, with no [[bus]] configured".to_owned(),
        names => format!("serving {}", names.join(", ")),
    }
}

fn read_log(log: LogInput, lone_interface: Option<&str>, replay: &mpsc::Sender<ReplayBatch>) -> anyhow::Result<()> {
    for batch in log.replay_batches(lone_interface)? {
        if replay.blocking_send(batch?).is_err() {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, FromArgMatches as _};

    use super::*;

    #[test]
    fn a_replay_beside_a_live_bus_polls_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let (path, folder) = (folder.path().join("car.toml"), folder.path().to_str().unwrap());
        let text = "[[bus]]\ninterface = 'can0'\nprofiles = ['obd2']\n[bus.poll]\nwhen = 'true'\ntopics = ['#']";
        std::fs::write(&path, text).unwrap();
        let words = ["run", "--config", path.to_str().unwrap(), "--can", "can0", "--data-dir", folder];
        let matches = SettingsFlags::augment_args(clap::Command::new("run")).get_matches_from(words);
        let flags = SettingsFlags::from_arg_matches(&matches).unwrap();
        assert_eq!([false, true].map(|replaying| flags.load(replaying).unwrap().polls.len()), [1, 0]);
    }
}
