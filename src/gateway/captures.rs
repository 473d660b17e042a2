//! The two tasks that cut stretches from the recorder and publish them: one for captures, and one for fetches.
//!
//! They are apart so that a long fetch never keeps a capture waiting. The reading is done off the broker's thread.

use std::io;

use bytesize::ByteSize;
use tokio::task::{spawn_blocking, spawn_local};

use crate::capture::{self, Fetch, FetchAnswer, Header};
use crate::clock::Date;
use crate::limits::capture::{MAX_FETCH_BYTES, MAX_PART_BYTES};
use crate::local::{Captures, Core, Handle, Wakeup};
use crate::recorder::{Export, Recording, Stretch};

pub fn spawn(core: &Handle) {
    spawn_local(serve_captures(core.clone()));
    spawn_local(serve_fetches(core.clone()));
}

/// Returns once no capture that has ended is left to publish.
pub async fn published(core: &Handle) {
    let wakeup = wakeup(core);
    while core.turn(|core| core.captures.next_ended().is_some()) {
        wakeup.wait().await;
    }
}

fn wakeup(core: &Handle) -> Wakeup {
    let wakeup = Wakeup::default();
    core.turn(|core| core.captures.wake_on_change(wakeup.waker()));
    wakeup
}

async fn serve_captures(core: Handle) {
    let wakeup = wakeup(&core);
    loop {
        let Some(pending) = core.turn(|core| core.captures.next_ended().cloned()) else {
            wakeup.wait().await;
            continue;
        };
        let mut is_whole = false;
        if let Some(recording) = pending.recording.clone() {
            let topic = capture::topic(&pending.capture.name);
            let start = move || export(&recording, pending.stretch, &pending.header(&recording));
            is_whole = publish(&core, &topic, start).await;
        }
        core.turn(|Core { captures, broker, .. }| captures.finish(is_whole, broker));
    }
}

async fn serve_fetches(core: Handle) {
    let wakeup = wakeup(&core);
    loop {
        let Some((fetch, reply)) = core.turn(|core| core.captures.next_fetch()) else {
            wakeup.wait().await;
            continue;
        };
        let recording = core.turn(|core| core.recorder.recording());
        let answer = look_for(&fetch, recording.clone()).await;
        let recording = recording.filter(|_| !fetch.is_size_only && matches!(answer, FetchAnswer::Found { .. }));
        if let Some(reply) = reply {
            if recording.is_none() {
                reply(answer);
                continue;
            }
            core.turn(|core| Captures::accept_fetch(&fetch, &mut core.broker));
            reply(answer);
        }
        let mut is_whole = false;
        if let Some(recording) = recording {
            let (stretch, header) = (Stretch::unix(fetch.from_us, fetch.to_us), fetch.header());
            let start = move || export(&recording, stretch, &header);
            is_whole = publish(&core, &capture::topic(capture::FETCH), start).await;
        }
        core.turn(|core| Captures::finish_fetch(&fetch, is_whole, &mut core.broker));
    }
}

async fn look_for(fetch: &Fetch, recording: Option<Recording>) -> FetchAnswer {
    let Some(recording) = recording else { return FetchAnswer::Refused("the vehicle has no [recorder]".into()) };
    let fetch = fetch.clone();
    let measured = spawn_blocking(move || measure(&recording, &fetch)).await.map_err(io::Error::other);
    measured.flatten().unwrap_or_else(|why| FetchAnswer::Refused(format!("cannot read the recording: {why}")))
}

fn export(recording: &Recording, stretch: Stretch, header: &Header) -> Export {
    recording.export(stretch, &header.to_json(), MAX_PART_BYTES)
}

/// Publishes each part as soon as it is made. Returns whether they hold all that was recorded.
async fn publish(core: &Handle, topic: &str, start: impl FnOnce() -> Export + Send + 'static) -> bool {
    let Ok(mut export) = spawn_blocking(start).await else { return false };
    loop {
        let Ok((part, rest)) = spawn_blocking(move || (export.next(), export)).await else { return false };
        export = rest;
        match part {
            None => return export.gaps() == 0,
            Some(Ok(part)) => core.turn(|core| core.broker.publish_capture_part(topic, &part.bytes)),
            Some(Err(why)) => {
                tracing::error!("cannot read the recording for {topic}: {why}");
                return false;
            }
        }
    }
}

/// Packs the stretch without keeping it, which is the only way to know its size.
fn measure(recording: &Recording, fetch: &Fetch) -> io::Result<FetchAnswer> {
    let (mut bytes, mut parts, mut found) = (0, 0, None);
    let join = |a: (i64, i64), b: (i64, i64)| (a.0.min(b.0), a.1.max(b.1));
    for part in export(recording, Stretch::unix(fetch.from_us, fetch.to_us), &fetch.header()) {
        let part = part?;
        (bytes, parts) = (bytes + part.bytes.len() as u64, parts + 1);
        found = found.into_iter().chain(part.span).reduce(join);
        if bytes > MAX_FETCH_BYTES {
            let limit = ByteSize(MAX_FETCH_BYTES).display().si();
            return Ok(FetchAnswer::Refused(format!(
                "that stretch is over the limit of {limit}; ask for it in pieces"
            )));
        }
    }
    if let Some((from_us, to_us)) = found {
        // The answer promises these frames, and the newest may still be only in memory.
        recording.sync();
        return Ok(FetchAnswer::Found { bytes, parts, from_us, to_us });
    }
    let Some((first_us, last_us)) = recording.spans().into_iter().reduce(join) else {
        return Ok(FetchAnswer::Refused("that stretch is gone, or was never recorded; the recorder is empty".into()));
    };
    let what = if fetch.to_us <= first_us { "that stretch is gone" } else { "no frame was recorded in that stretch" };
    let [first, last] = [first_us, last_us].map(|unix_us| Date { unix_us, misdated: false }.to_rfc3339());
    Ok(FetchAnswer::Refused(format!("{what}; the recorder has {first} to {last}")))
}
