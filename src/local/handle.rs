//! How tasks reach the core: by a plain call on the broker's thread, and by a message from any other.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore, mpsc, oneshot};

use super::Core;
use crate::broker::{Broker, Identity};

/// After this many connections have passed the line, the thread looks for frames.
const CONNECTIONS_BETWEEN_PAUSES: u64 = 16;

type Call = Box<dyn FnOnce(&mut Core) + Send>;

/// For tasks on the broker's thread.
#[derive(Clone)]
pub struct Handle(Rc<Shared>);

struct Shared {
    core: RefCell<Core>,
    tell_time: Box<dyn Fn(&mut Broker)>,
    remote: Remote,
    /// Each connection that has bytes to send holds a clone.
    sending: Rc<()>,
    /// How many connections have passed the line. The lock's own queue is the line.
    line: Mutex<u64>,
}

impl Handle {
    /// `tell_time` starts each turn. The future serves every [`Remote`], and must be spawned beside the other tasks.
    pub fn new(core: Core, tell_time: impl Fn(&mut Broker) + 'static) -> (Handle, impl Future<Output = ()>) {
        let (calls, mut incoming) = mpsc::unbounded_channel::<Call>();
        let remote = Remote { calls, hashing: Arc::new(Semaphore::new(1)) };
        let (sending, line) = Default::default();
        let shared = Shared { core: RefCell::new(core), tell_time: Box::new(tell_time), remote, sending, line };
        let handle = Handle(Rc::new(shared));
        let serving = handle.clone();
        let serve = async move {
            while let Some(call) = incoming.recv().await {
                serving.turn(call);
                // Callers split long work into many calls. Without this pause they would all run before the bus is read.
                if !incoming.is_empty() {
                    tokio::task::yield_now().await;
                }
            }
        };
        (handle, serve)
    }

    /// One turn. It should be short: the bus waits meanwhile.
    pub fn turn<R>(&self, work: impl FnOnce(&mut Core) -> R) -> R {
        let mut core = self.0.core.borrow_mut();
        (self.0.tell_time)(&mut core.broker);
        let result = work(&mut core);
        core.end_turn();
        result
    }

    /// One frame can wake hundreds of subscribers, and the next frame would wait until all had written. So they line
    /// up here instead of in the runtime's queue. Each also gathers more samples meanwhile, which it writes at once.
    pub async fn wait_in_line(&self) {
        let mut passed = self.0.line.lock().await;
        *passed += 1;
        if passed.is_multiple_of(CONNECTIONS_BETWEEN_PAUSES) {
            // The lock is held meanwhile, which keeps all the others in line while the bus has its turn.
            tokio::task::yield_now().await;
        }
    }

    /// A connection holds this while it has bytes that its socket has not taken.
    pub fn mark_sending(&self) -> Rc<()> {
        Rc::clone(&self.0.sending)
    }

    pub fn is_any_sending(&self) -> bool {
        Rc::strong_count(&self.0.sending) > 1
    }

    pub fn remote(&self) -> &Remote {
        &self.0.remote
    }
}

/// For any thread.
#[derive(Clone)]
pub struct Remote {
    calls: mpsc::UnboundedSender<Call>,
    /// One hash at a time: each takes 19 MiB and a core.
    hashing: Arc<Semaphore>,
}

impl Remote {
    /// Runs one turn on the broker's thread. `None` once the gateway has stopped.
    pub async fn call<R: Send + 'static>(&self, work: impl FnOnce(&mut Core) -> R + Send + 'static) -> Option<R> {
        let (reply, answer) = oneshot::channel();
        self.cast(move |core| drop(reply.send(work(core))));
        answer.await.ok()
    }

    /// Like [`Remote::call`] without the wait, for where there can be none, as in `Drop`.
    pub fn cast(&self, work: impl FnOnce(&mut Core) + Send + 'static) {
        // A gateway that has stopped has nothing left to change.
        self.calls.send(Box::new(work)).ok();
    }

    /// Checks a password away from the broker's thread.
    pub async fn log_in(&self, name: String, password: Vec<u8>, from_loopback: bool) -> Option<Identity> {
        let access = self.call(|core| Arc::clone(core.broker.access())).await?;
        let is_slow = !access.users.is_empty();
        let check = move || access.accepts(&name, &password, from_loopback).then_some(Identity::User(name));
        if !is_slow {
            return check();
        }
        let permit = Arc::clone(&self.hashing).acquire_owned().await.ok()?;
        tokio::task::spawn_blocking(move || (check(), drop(permit)).0).await.ok()?
    }
}
