//! The Unix signals that a command answers to.

use std::io;

use nix::sys::signal::{SIGINT, SIGTERM, SigSet};
use tokio::signal::unix::{self, SignalKind};

pub enum Signal {
    Stop,
    Reload,
}

/// Catches SIGINT, SIGTERM and SIGHUP from the moment that it is created.
pub struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    hang_up: unix::Signal,
}

impl Signals {
    pub fn catch() -> io::Result<Signals> {
        Ok(Signals {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            hang_up: unix::signal(SignalKind::hangup())?,
        })
    }

    /// Cancel safe. A command that has nothing to reload should stop on `Reload` too.
    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::Stop,
            _ = self.terminate.recv() => Signal::Stop,
            _ = self.hang_up.recv() => Signal::Reload,
        }
    }
}

/// Exits the process at SIGINT or SIGTERM, even if the command is blocked in a write. It is for commands that need no
/// clean-up. Call it before starting any other thread, since threads inherit the signal mask.
pub fn exit_on_stop() -> io::Result<()> {
    let stops = SigSet::from_iter([SIGINT, SIGTERM]);
    stops.thread_block()?;
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(move || stops.wait().map(|_| std::process::exit(0)))
        .map(drop)
}
