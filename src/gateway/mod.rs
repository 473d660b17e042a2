//! Wires the parts together, and starts, reloads and stops them.
//!
//! The broker, the buses and the local sockets share one thread. The journal has another, and so does whoever reads
//! a log or the configuration.

#[cfg(feature = "listeners")]
mod admin_socket;
mod captures;
mod clock;
#[cfg(feature = "listeners")]
mod connection;
mod driver;
mod error;
mod library;
#[cfg(feature = "listeners")]
mod listeners;
mod polling;
#[cfg(feature = "uplink")]
mod remote;
#[cfg(feature = "listeners")]
mod servers;
mod service;
mod sources;
#[cfg(feature = "uplink")]
mod uplinks;

use std::net::SocketAddr;
use std::pin::Pin;
use std::thread::JoinHandle;

use tempfile::TempDir;
use tokio::sync::{mpsc, oneshot};

pub use error::Error;
use error::Fault;
pub use library::{Builder, Bus, ReceivedMessage, Sample, Subscription};
pub use sources::{DemoCar, Replay, ReplayBatch};
use sources::{Intake, Source};

#[cfg(feature = "listeners")]
use crate::config::Protocol;
use crate::config::{Config, Overrides, Settings};
use crate::local::Remote;

/// What the broker's thread is asked to do, beside serving.
enum Command {
    Reload(Box<Settings>, oneshot::Sender<Reloaded>),
    Play(StartSource),
}

/// A source's task need not be `Send`, so it is made on the broker's thread, by this call.
type StartSource = Box<dyn FnOnce(Intake) -> Pin<Box<dyn Future<Output = ()>>> + Send>;

/// The parts of a reload that did not take effect.
#[derive(Default)]
pub struct Reloaded {
    /// The settings that changed but take effect only at a restart.
    pub need_restart: Vec<String>,
    /// What could not be applied, and why.
    pub failures: Vec<String>,
}

/// What a gateway tells its owner once it is ready.
struct Started {
    remote: Remote,
    #[cfg(feature = "listeners")]
    addresses: Vec<(Protocol, SocketAddr)>,
}

/// A running gateway, from [`Gateway::builder`]. Dropping it stops it, with everything synced.
pub struct Gateway {
    started: Started,
    /// Both are taken only by `drop`.
    commands: Option<mpsc::UnboundedSender<Command>>,
    thread: Option<JoinHandle<()>>,
    #[cfg(feature = "uplink")]
    control: std::sync::Arc<remote::RemoteControl>,
    /// The data folder, if it is to go when the gateway does.
    scratch: Option<TempDir>,
}

impl Gateway {
    /// Returns once the journal is recovered, the buses are open and the listeners accept.
    pub(crate) fn start(settings: Settings) -> Result<Gateway, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (commands, incoming) = mpsc::unbounded_channel();
        #[cfg(feature = "uplink")]
        let (control, settings) = remote::RemoteControl::start(settings, commands.downgrade());
        #[cfg(feature = "uplink")]
        let executor = control.clone();
        let (report, outcome) = std::sync::mpsc::channel();
        let thread = std::thread::Builder::new().name("broker".into()).spawn(move || {
            tokio::task::LocalSet::new().block_on(&runtime, async {
                match service::Service::start(
                    settings,
                    #[cfg(feature = "uplink")]
                    executor,
                ) {
                    Ok((service, started)) => {
                        report.send(Ok(started)).ok();
                        service.serve(incoming).await;
                    }
                    Err(error) => _ = report.send(Err(error)),
                }
            });
            runtime.shutdown_background();
        })?;
        let started = outcome.recv().map_err(std::io::Error::other)??;
        Ok(Gateway {
            started,
            commands: Some(commands),
            thread: Some(thread),
            #[cfg(feature = "uplink")]
            control,
            scratch: None,
        })
    }

    /// Unless `overrides` names a data folder, it gets a temporary one.
    pub(crate) fn start_unsaved(config: &Config, mut overrides: Overrides) -> Result<Gateway, Error> {
        let scratch = overrides.data_dir.is_none().then(|| TempDir::with_prefix("canwarren-")).transpose()?;
        overrides.data_dir = overrides.data_dir.or(scratch.as_ref().map(|folder| folder.path().into()));
        let mut gateway = Gateway::start(config.settings(&overrides)?)?;
        gateway.scratch = scratch;
        Ok(gateway)
    }

    pub(crate) fn remote(&self) -> &Remote {
        &self.started.remote
    }

    /// Where a protocol's listener is bound, which tells the port when 0 was asked for.
    #[cfg(feature = "listeners")]
    pub fn address(&self, protocol: Protocol) -> Option<SocketAddr> {
        self.started.addresses.iter().find(|(bound, _)| *bound == protocol).map(|(_, address)| *address)
    }

    /// Adds a source of frames beside the buses.
    pub(crate) fn play(&self, source: impl Source + Send) {
        self.send(Command::Play(Box::new(|intake| Box::pin(source.run(intake)))));
    }

    /// Applies new settings without losing a frame, a connection or a queued sample.
    #[cfg(feature = "uplink")]
    pub(crate) async fn reload(&self, settings: Settings) -> Reloaded {
        self.control.reload(settings).await.unwrap_or_default()
    }

    fn send(&self, command: Command) {
        // The thread listens until `drop`.
        self.commands.as_ref().and_then(|commands| commands.send(command).ok());
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.commands = None;
        self.thread.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_such_as_the_bus_runs_between_calls_from_other_threads() {
        let gateway = Gateway::builder().start().unwrap();
        let (remote, (from_call, mut first)) = (gateway.remote().clone(), mpsc::unbounded_channel());
        let from_task = from_call.clone();
        gateway.remote().cast(move |_| {
            remote.cast(move |_| _ = from_call.send("the next call"));
            tokio::task::spawn_local(async move { from_task.send("the task") });
        });
        assert_eq!(first.recv().await, Some("the task"));
    }
}
