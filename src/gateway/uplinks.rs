//! Starting, reloading and stopping the uplinks, each on a thread of its own.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::{Mutex, watch};
use tracing::{error, warn};

use crate::local::{Core, Remote};
use crate::store::Recovered;
use crate::uplink::{self, Executor, Identities, QUEUE_PREFIX, Routes, Settings, Usage};
use crate::{broker, config};

pub struct Uplinks {
    running: Vec<Running>,
    identities: Identities,
    executor: Arc<dyn Executor>,
    config_hash: String,
    /// By storage name. An uplink holds the lock while it runs, so one that replaces it waits for its end.
    usage: HashMap<String, Arc<Mutex<Usage>>>,
}

struct Running {
    settings: Arc<Settings>,
    routes: Routes,
    /// Dropping this stops the thread.
    config_hash: watch::Sender<String>,
}

impl Uplinks {
    pub fn new(recovered: &Recovered, executor: Arc<dyn Executor>) -> Uplinks {
        let usage = Usage::recover(&recovered.values).map(|(name, usage)| (name, Arc::new(Mutex::new(usage))));
        Uplinks {
            running: Vec::new(),
            identities: Identities::recover(&recovered.values, &broker::stored_queue_names(recovered)),
            executor,
            config_hash: String::new(),
            usage: usage.collect(),
        }
    }

    /// Gives each uplink of new settings the queues that it had before, and adds those to the broker's.
    pub fn assign_queues(&mut self, mut settings: config::Settings) -> config::Settings {
        self.config_hash.clone_from(&settings.hash);
        let storage_names = self.identities.assign(settings.uplinks.iter().map(Arc::as_ref));
        for (uplink, storage_name) in settings.uplinks.iter_mut().zip(storage_names) {
            Arc::make_mut(uplink).storage_name = storage_name;
            settings.broker.queues.extend(uplink.queues());
            settings.broker.event_topics.extend(uplink.own_topics());
        }
        settings
    }

    /// Stops those that have changed or gone. It comes before the broker lets go of their queues.
    pub fn retire(&mut self, core: &mut Core, wanted: &[Arc<Settings>]) {
        for gone in self.running.extract_if(.., |running| !wanted.contains(&running.settings)) {
            gone.routes.remove(&mut core.broker);
            core.health.uplinks.remove(&gone.settings.name);
        }
    }

    /// Starts those that are not running. Their queues must be there.
    pub fn start(&mut self, core: &mut Core, remote: &Remote, wanted: &[Arc<Settings>]) {
        if let Some((key, value)) = self.identities.take_unsaved() {
            core.broker.store_value(key, Some(value));
        }
        self.running.iter().for_each(|running| _ = running.config_hash.send_replace(self.config_hash.clone()));
        for settings in wanted {
            if self.running.iter().all(|running| running.settings != *settings) {
                match self.spawn(core, remote.clone(), settings) {
                    Ok(running) => self.running.push(running),
                    Err(cause) => error!("uplink {}: cannot start: {cause}", settings.name),
                }
            }
        }
        let is_kept = |name: &str| wanted.iter().flat_map(|uplink| uplink.queues()).any(|queue| queue.name == name);
        for queue in core.broker.status().queues.iter().filter(|queue| queue.ready + queue.unacked > 0) {
            if let Some(rest) = queue.name.strip_prefix(QUEUE_PREFIX).filter(|_| !is_kept(&queue.name)) {
                let advice = self.identities.advice_for(rest.split('.').next().unwrap_or_default());
                warn!("the queue {:?} has a backlog and no uplink; {advice}", queue.name);
            }
        }
    }

    /// Returns once each has had its last confirms acknowledged, or has given up on them.
    pub async fn stop(mut self) {
        self.running.clear();
        for usage in self.usage.values() {
            drop(usage.lock().await);
        }
    }

    fn spawn(&mut self, core: &mut Core, remote: Remote, settings: &Arc<Settings>) -> io::Result<Running> {
        let routes =
            Routes::add(&mut core.broker, Arc::clone(settings)).map_err(|refusal| io::Error::other(refusal.text))?;
        core.health.uplinks.insert(settings.name.clone(), settings.status());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let usage = Arc::clone(self.usage.entry(settings.storage_name.clone()).or_default());
        let (config_hash, hashes) = watch::channel(self.config_hash.clone());
        let (own_settings, own_routes, executor) = (Arc::clone(settings), routes.clone(), Arc::clone(&self.executor));
        std::thread::Builder::new().name("uplink".into()).spawn(move || {
            runtime.block_on(async {
                uplink::drive(own_settings, remote, own_routes, executor, &mut *usage.lock().await, hashes).await
            });
            // A name may still be being looked up.
            runtime.shutdown_background();
        })?;
        Ok(Running { settings: Arc::clone(settings), routes, config_hash })
    }
}
