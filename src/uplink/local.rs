//! An uplink's only contact with the gateway, which carries out its requests.
//!
//! The broker does as it is asked in the order of asking, and its journal keeps that order.

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use enum_map::EnumMap;

use super::orders::Executor;
use super::presence::Active;
use super::request::{BusCondition, Condition, Dropped, Entry, Fetched, Reply, Request};
use super::routes::Routes;
use super::settings::{PRIORITIES, Priority, Settings};
use crate::broker::{Broker, Delivery, Got, Identity, Refusal};
pub use crate::broker::{SAMPLE_EXCHANGE, sample_properties};
use crate::clock::Timebase;
use crate::codec::RangeSet;
use crate::codec::batch::dated;
use crate::health::UplinkStatus;
use crate::local::{Connection, Core, Options, Remote, Taken, Wakeup};
use crate::loss::Loss;
use crate::message::{Event, Payload, Retention};
use crate::order::{ANSWER_TOPIC, Answer};

/// The most that one turn of the broker hands over or takes back, since the bus waits meanwhile.
const TURN_ENTRIES: usize = 16_384;
const TURN_BYTES: usize = 1 << 20;
const TURN_ACKS: usize = 4096;

/// An uplink has a connection for each queue, so that each has a window of its own.
pub fn connect(broker: &mut Broker, waker: Waker) -> Result<Connection, Refusal> {
    Connection::open(broker, Options { identity: Identity::Gateway, is_subscriber: false }, waker)
}

/// `revision` is that of the dictionary which the caller has. The caller is woken when there is more to fetch.
pub fn fetch(connection: Connection, broker: &mut Broker, queue: &str, revision: u64) -> Fetched {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    let taken = connection.take(broker, |broker, Delivery { tag, mut entry, .. }| {
        match &mut entry.payload {
            Payload::Sample(sample) => *sample = dated(*sample, broker.date(sample)),
            Payload::Message(message) => bytes += message.body().len(),
        }
        entries.push(Entry { tag, sequence: entry.sequence, payload: entry.payload });
        entries.len() < TURN_ENTRIES && bytes < TURN_BYTES
    });
    let added = broker.dictionary().added_since(revision);
    Fetched {
        entries,
        revision: broker.dictionary().revision(),
        new_descriptions: added.map(|(id, description)| (id, Arc::clone(description))).collect(),
        is_behind: taken == Taken::Some || broker.has_backlog(queue),
    }
}

/// The gateway has stopped.
pub struct Stopped;

type Call = Box<dyn FnOnce(&mut Broker) + Send>;

/// The broker as an uplink's own thread reaches it.
pub struct LocalBroker {
    /// The numbers that name the two queues in ids.
    pub streams: EnumMap<Priority, u64>,
    remote: Remote,
    routes: Routes,
    executor: Arc<dyn Executor>,
    wakeup: Wakeup,
    connections: EnumMap<Priority, Connection>,
    held: Connection,
    acknowledged: EnumMap<Priority, RangeSet>,
}

impl LocalBroker {
    pub async fn open(remote: Remote, routes: Routes, executor: Arc<dyn Executor>) -> Option<LocalBroker> {
        let (own_remote, name) = (remote.clone(), routes.settings.name.clone());
        let open = move |Core { broker, .. }: &mut Core| {
            let (wakeup, streams) =
                (Wakeup::default(), EnumMap::from_fn(|it| broker.stream_of(&routes.settings.queue(it))));
            let [urgent, ordinary, held] = [(); 3].map(|()| connect(broker, wakeup.waker()));
            let (connections, acknowledged) = (EnumMap::from_array([urgent?, ordinary?]), EnumMap::default());
            Ok(LocalBroker {
                streams,
                remote: own_remote,
                routes,
                executor,
                wakeup,
                connections,
                held: held?,
                acknowledged,
            })
        };
        remote.call(open).await?.inspect_err(|why: &Refusal| tracing::error!("uplink {name}: cannot start: {why}")).ok()
    }

    /// Waits until one of the queues has more. Cancel safe.
    pub async fn woken(&self) {
        self.wakeup.wait().await;
    }

    /// Waits only for a request that has a reply.
    pub async fn carry_out(&mut self, request: Request) -> Result<Option<Reply>, Stopped> {
        let (settings, connections, held) = (Arc::clone(&self.routes.settings), self.connections, self.held);
        match request {
            Request::Fetch { priority, revision } => {
                let queue = settings.queue(priority);
                let fetch = move |core: &mut Core| fetch(connections[priority], &mut core.broker, &queue, revision);
                return self.ask(move |core| Reply::Fetched(priority, fetch(core))).await;
            }
            Request::FetchHeld => return self.ask(move |core| fetch_held(held, &mut core.broker, &settings)).await,
            Request::AskCondition => {
                let executor = Arc::clone(&self.executor);
                return self.ask(move |core| Reply::Condition(condition(core, &settings, &*executor))).await;
            }
            Request::Answer(answer) => self.tell(move |broker| publish_answer(broker, &answer)),
            Request::Consume(priority, true) => self.tell(move |broker| {
                let consuming = connections[priority].consume(broker, &settings.queue(priority));
                consuming.unwrap_or_else(|why| tracing::error!("uplink {}: cannot forward: {why}", settings.name));
            }),
            Request::Consume(priority, false) => {
                self.tell(move |broker| connections[priority].cancel(broker, &settings.queue(priority)));
            }
            Request::Acknowledge { tags, held_tags, dropped } => {
                let mut calls: Vec<Call> = tags.into_iter().flat_map(|(it, tags)| self.acknowledge(it, tags)).collect();
                if !held_tags.is_empty() {
                    calls.push(Box::new(move |it| {
                        held_tags.into_iter().for_each(|tag| held.acknowledge(it, tag, false))
                    }));
                }
                if dropped.is_empty() {
                    calls.into_iter().for_each(|call| self.tell(call));
                } else {
                    // In one turn, so that the journal never has the acknowledgement without the report.
                    self.tell(move |broker| {
                        calls.into_iter().for_each(|call| call(broker));
                        dropped.into_iter().for_each(|dropped| lose(broker, dropped, &settings));
                    });
                }
            }
            Request::Hold(message) => self.tell(move |broker| broker.put_in(&settings.held_queue(), message)),
            Request::SetAside(message) => self.tell(move |broker| broker.offer_to(&settings.aside_queue(), message)),
            Request::Store(key, value) => self.tell(|broker| broker.store_value(key, Some(value))),
            Request::Stretch(factor) => {
                let routes = self.routes.clone();
                self.tell(move |broker| routes.stretch(broker, factor));
            }
            Request::Post { status, is_news } => self.remote.cast(move |core| post(core, status, is_news, &settings)),
        }
        Ok(None)
    }

    /// What has not been acknowledged goes back to its queue.
    pub fn close(self) {
        let connections = self.connections.into_values().chain([self.held]);
        self.tell(move |broker| connections.for_each(|connection| connection.close(broker)));
    }

    fn tell(&self, work: impl FnOnce(&mut Broker) + Send + 'static) {
        self.remote.cast(|core| work(&mut core.broker));
    }

    async fn ask(&self, work: impl FnOnce(&mut Core) -> Reply + Send + 'static) -> Result<Option<Reply>, Stopped> {
        self.remote.call(work).await.map(Some).ok_or(Stopped)
    }

    /// Each call is small enough for one turn. A run with nothing open below it is acknowledged in bulk.
    fn acknowledge(&mut self, priority: Priority, tags: Vec<Range<u64>>) -> Vec<Call> {
        let (connection, acknowledged) = (self.connections[priority], &mut self.acknowledged[priority]);
        match tags.first() {
            Some(first) if first.start < acknowledged.hull().end => acknowledged.insert_all(tags.iter().cloned()),
            _ => tags.iter().for_each(|run| acknowledged.push(run.clone())),
        }
        let all_below = acknowledged.iter().next().filter(|first| first.start == 1).map_or(0, |first| first.end);
        let (bulk, singles): (Vec<_>, Vec<_>) = tags.into_iter().partition(|run| run.end <= all_below);
        let bulk: Vec<u64> = bulk.into_iter().flatten().collect();
        let singles: Vec<u64> = singles.into_iter().flatten().collect();
        let in_bulk = bulk
            .chunks(TURN_ACKS)
            .map(|part| part[part.len() - 1])
            .map(|last| -> Call { Box::new(move |broker| connection.acknowledge(broker, last, true)) });
        let one_by_one = singles.chunks(TURN_ACKS).map(<[u64]>::to_vec).map(|part| -> Call {
            Box::new(move |broker| part.into_iter().for_each(|tag| connection.acknowledge(broker, tag, false)))
        });
        in_bulk.chain(one_by_one).collect()
    }
}

fn fetch_held(connection: Connection, broker: &mut Broker, settings: &Settings) -> Reply {
    let (queue, mut messages) = (settings.held_queue(), Vec::new());
    loop {
        match broker.get(connection.channel, &queue, false) {
            Ok(Got::Entry { delivery: Delivery { tag, entry, .. }, .. }) => {
                if let Payload::Message(message) = entry.payload {
                    messages.push((tag, message));
                }
            }
            got => return Reply::Held { messages, is_all: got != Ok(Got::Later) },
        }
    }
}

fn lose(broker: &mut Broker, Dropped { priority, cause, count, span_us, is_report }: Dropped, settings: &Settings) {
    let (queue, span) = (settings.queue(priority), span_us.map(|(from, to)| (Timebase::UNIX, from, to)));
    match is_report {
        // A report of a lost report could go round for ever.
        true => broker.count_as_dropped(&queue, cause, count),
        false => broker.lose(Loss { queue: Some(queue), span, ..Loss::new(cause, count) }),
    }
}

fn post(Core { broker, health, .. }: &mut Core, status: UplinkStatus, is_news: bool, settings: &Settings) {
    if is_news {
        let (ts, UplinkStatus { online, problem, .. }) = (broker.date_now().unix_s(), &status);
        let body = serde_json::json!({"ts": ts, "online": online, "problem": problem});
        broker.publish_event(Event::state(&settings.status_topic(), &body));
    }
    // One that has been taken out of the configuration stays out of `status`.
    health.uplinks.entry(settings.name.clone()).and_modify(|posted| *posted = status);
}

fn publish_answer(broker: &mut Broker, answer: &Answer) {
    let mut body = serde_json::json!(answer);
    body["ts"] = broker.date_now().unix_s().into();
    broker.publish_event(Event { retention: Retention::None, ..Event::state(ANSWER_TOPIC, &body) });
}

fn condition(core: &Core, settings: &Settings, executor: &dyn Executor) -> Condition {
    let buses = core.pipeline.catalogue().counters().map(|(name, seen)| {
        let state = core.health.buses.get(name).and_then(|bus| serde_json::to_value(bus.state).ok());
        let fault = state.as_ref().and_then(|state| state.as_str()).filter(|state| *state != "up").map(str::to_owned);
        BusCondition { name: name.to_owned(), fault, frames: seen.frames, unknown_frames: seen.unknown_frames }
    });
    let events = core.broker.current_events().filter(|(topic, _)| settings.left_out().iter().all(|it| it != topic));
    Condition {
        date: core.broker.date_now(),
        queued: PRIORITIES.into_iter().map(|priority| core.broker.depth_of(&settings.queue(priority))).sum(),
        buses: buses.collect(),
        problems: core.problems(),
        rules: settings.remote.as_ref().map(|_| executor.rules_status()),
        active: Active::among(events.map(|(topic, it)| (topic, it.message.body())), settings),
    }
}
