//! `canwarren simulate`: traffic for a virtual bus.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::bail;
use tracing::{info, warn};

use super::log_input::LogInput;
use crate::source::log::Logged;
use crate::source::{Car, Pacer, Sender, Speed};

/// Send the demo car, or a log, to a virtual CAN interface
///
/// A real interface is refused. The demo car's messages are those of dbc/demo_car.dbc. It also answers
/// OBD-II requests, and the request for its tyre pressures that dbc/demo_car.json describes.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  canwarren simulate --can vcan0
  canwarren simulate --can vcan0=can0 --can vcan1=can1 --speed 10 drive.log")]
pub struct Args {
    /// The vcan to send to. With =BUS it gets only that bus of the log. Repeatable
    #[arg(long, required = true, value_name = "IFACE[=BUS]")]
    can: Vec<String>,
    /// How many times faster than real time to send, or `max`
    #[arg(long, default_value = "1", value_name = "N|max")]
    speed: Speed,
    /// A log to send once, in one or more files, or `-` for standard input [default: the demo car, until stopped]
    log: Vec<PathBuf>,
}

struct Target {
    sender: Sender,
    /// `None` takes every bus.
    bus: Option<String>,
}

struct Player {
    targets: Vec<Target>,
    pacer: Pacer,
    started: Instant,
    frames_sent: u64,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut targets = Vec::new();
    for target in &args.can {
        let (interface, bus) = target.split_once('=').map_or((&**target, None), |(to, from)| (to, Some(from)));
        if bus.is_some() && args.log.is_empty() {
            bail!("--can {target} picks a bus of a log, but no log is given");
        }
        targets.push(Target { sender: Sender::open(interface)?, bus: bus.map(str::to_owned) });
    }
    super::process::unix_signals::exit_on_stop()?;
    let mut player = Player { targets, pacer: Pacer::new(args.speed), started: Instant::now(), frames_sent: 0 };
    match args.log.is_empty() {
        false => player.play_log(&args.log),
        true => {
            info!("sending the demo car to {}; Ctrl-C stops it", args.can.join(" and "));
            player.play_car()
        }
    }
}

impl Player {
    fn play_car(&mut self) -> anyhow::Result<()> {
        let mut car = Car::new(0, 0);
        while let Some(logged) = car.next() {
            self.play(&logged, "")?;
            for Target { sender, .. } in &mut self.targets {
                if let Some(request) = sender.receive() {
                    car.answer(&request).iter().try_for_each(|frame| sender.send(frame).map(drop))?;
                }
            }
        }
        Ok(())
    }

    fn play_log(&mut self, paths: &[PathBuf]) -> anyhow::Result<()> {
        let mut may_mix = self.targets.iter().any(|target| target.bus.is_none());
        let mut buses = Vec::new();
        for batch in LogInput::open(paths)?.batches(None)? {
            let batch = batch?;
            buses = batch.buses;
            for logged in &batch.frames {
                if logged.bus > 0 && std::mem::take(&mut may_mix) {
                    let first = &buses[0];
                    warn!("the log's buses are being mixed on one interface; `--can IFACE={first}` sends only {first}");
                }
                self.play(logged, &buses[logged.bus])?;
            }
        }
        let mut named = self.targets.iter().filter_map(|target| target.bus.as_ref());
        if let Some(absent) = named.find(|bus| !buses.contains(bus)) {
            bail!("the log has no bus {absent}; it has {}", buses.join(", "));
        }
        info!("frames sent: {}", self.frames_sent);
        Ok(())
    }

    fn play(&mut self, logged: &Logged, bus: &str) -> anyhow::Result<()> {
        std::thread::sleep(self.pacer.delay(logged.time_us, || self.started.elapsed()));
        for target in &mut self.targets {
            if target.bus.as_ref().is_none_or(|wanted| wanted == bus) && target.sender.send(&logged.frame)? {
                self.frames_sent += 1;
            }
        }
        Ok(())
    }
}
