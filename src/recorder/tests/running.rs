//! The recorder with its thread, driven as the gateway drives it.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use super::*;
use crate::clock::{Boot, Moment, Timebase};
use crate::limits::recorder::MAX_UNWRITTEN_BYTES;
use crate::loss::{Cause, Loss};
use crate::message::{Fix, Position, Quality};
use crate::store::Condition;

const LIVE: Timebase = Timebase(1);

struct Rig {
    recorder: Recorder,
    disk: FakeDisk,
    boot: Boot,
    journal: Condition,
}

impl Rig {
    fn new(quota_bytes: Option<u64>) -> Rig {
        let boot = Boot { timebase: LIVE, id: "boot".into(), began: Moment(0), began_unix_us: 0, misdated: false };
        let mut rig =
            Rig { recorder: Recorder::new(&boot), disk: FakeDisk::default(), boot, journal: Condition::default() };
        rig.configure(quota_bytes);
        ["can0", "can1"].into_iter().enumerate().for_each(|(number, name)| rig.recorder.name_bus(number, name));
        rig
    }

    /// It writes only when it is told to, or when much is waiting.
    fn configure(&mut self, quota_bytes: Option<u64>) {
        let (folder, sync_interval, disk) = (PathBuf::new(), Duration::from_secs(3600), self.disk.clone());
        let settings = Settings { folder, quota_bytes, is_needed: true, sync_interval, journal_quota_bytes: 1 << 30 };
        self.recorder.configure_on(&settings, Arc::new(move || Box::new(disk.clone())));
    }

    fn turn(&mut self, frames: &[RawFrame]) -> Option<Loss> {
        frames.iter().for_each(|&frame| self.recorder.take_frame(frame, LIVE));
        self.recorder.end_turn(&self.boot, &self.journal)
    }

    fn frames(&self) -> Vec<RawFrame> {
        read(&self.recorder.recording().unwrap(), Stretch::ALL).0
    }
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Many frames that are quick to pack.
fn plain_frames(numbers: std::ops::Range<i64>) -> Vec<RawFrame> {
    numbers.map(|time_us| RawFrame { time_us, bus: 0, can_id: 1, flags: 0, len: 0, data: [0; 64] }).collect()
}

#[test]
fn a_reader_sees_each_frame_once_while_the_writer_moves_them() {
    for quota_bytes in [Some(MIB), None] {
        let (mut rig, mut sent) = (Rig::new(quota_bytes), Vec::new());
        for second in 0..60 {
            sent.extend(frames_of(second, 10));
            if second % 3 == 0 {
                rig.recorder.sync_now();
            }
            assert_eq!(rig.turn(&frames_of(second, 10)), None);
            assert!(rig.frames() == sent);
        }
        assert_eq!(rig.recorder.stop(), None);
        assert!(read(&opened(&rig.disk), Stretch::ALL).0 == if quota_bytes.is_some() { sent } else { Vec::new() });
    }
}

#[test]
fn a_reader_can_wait_until_what_it_sees_is_on_disk() {
    let (mut rig, mut sent) = (Rig::new(Some(MIB)), Vec::new());
    let recording = rig.recorder.recording().unwrap();
    for second in 0..20 {
        sent.extend(frames_of(second, 10));
        rig.turn(&frames_of(second, 10));
        recording.sync();
        assert!(read(&opened(&rig.disk), Stretch::ALL).0 == sent);
    }
    rig.disk.state().write_fault = Some((ErrorKind::ReadOnlyFilesystem, 256));
    rig.turn(&frames_of(20, 10));
    recording.sync();
    assert!(rig.recorder.problem().is_some());
}

#[test]
fn the_ring_in_memory_packs_what_has_gathered() {
    let (mut rig, sent) = (Rig::new(None), plain_frames(0..14_000));
    sent.chunks(64).for_each(|frames| _ = rig.turn(frames));
    wait_until(|| rig.recorder.status().unwrap().bytes > 0);
    assert!(rig.frames() == sent && rig.disk.state().calls == 0);
}

#[test]
fn a_frozen_disk_holds_nothing_up_and_every_frame_is_kept_or_counted() {
    let (mut rig, count) = (Rig::new(Some(64 * MIB)), 230_000);
    let disk = rig.disk.clone();
    let frozen = disk.state();
    let losses: Vec<_> = plain_frames(0..count).chunks(64).filter_map(|frames| rig.turn(frames)).collect();
    drop(frozen);
    assert_eq!(rig.recorder.stop(), None);

    let mut missing = vec![true; count as usize];
    let (kept, gaps) = read(&opened(&disk), Stretch::ALL);
    assert_eq!(gaps, 1);
    assert!(kept.is_sorted_by(|a, b| a.time_us < b.time_us) && size_of_val(&kept[..]) <= MAX_UNWRITTEN_BYTES);
    kept.iter().for_each(|frame| missing[frame.time_us as usize] = false);
    let reported = losses.iter().flat_map(|loss| {
        let (_, first_us, last_us) = loss.span.unwrap();
        assert_eq!((loss.cause, loss.count as i64), (Cause::NotRecorded, last_us - first_us + 1));
        first_us..=last_us
    });
    assert!(reported.eq((0..count).filter(|&number| missing[number as usize])) && !missing[count as usize - 1]);
}

#[test]
fn a_failing_disk_is_a_problem_until_it_takes_what_has_waited() {
    let mut rig = Rig::new(Some(MIB));
    let fail = |rig: &mut Rig, second| {
        rig.disk.state().write_fault = Some((ErrorKind::ReadOnlyFilesystem, 256));
        rig.recorder.sync_now();
        rig.turn(&frames_of(second, 10));
        wait_until(|| rig.recorder.problem().is_some_and(|problem| problem.contains("read-only")));
    };
    fail(&mut rig, 0);
    assert_eq!(rig.frames(), frames_of(0, 10));
    rig.disk.state().write_fault = None;
    wait_until(|| rig.recorder.problem().is_none());
    assert_eq!(read(&opened(&rig.disk), Stretch::ALL), (frames_of(0, 10), 0));

    fail(&mut rig, 1);
    assert_eq!(rig.recorder.stop().map(|loss| (loss.cause, loss.count)), Some((Cause::NotRecorded, 10)));
}

#[test]
fn on_a_silent_bus_it_still_makes_room_for_a_journal_that_grows() {
    let mut rig = Rig::new(Some(MIB));
    for second in 0..40 {
        let before = rig.disk.state().written_bytes;
        rig.recorder.sync_now();
        rig.turn(&frames_of(second, 200));
        wait_until(|| rig.disk.state().written_bytes > before);
    }
    let used_bytes = rig.disk.state().used_bytes();
    rig.disk.state().capacity_bytes = Some(used_bytes);
    rig.journal.disk_bytes += MIB;
    rig.turn(&[]);
    wait_until(|| rig.disk.state().used_bytes() <= used_bytes * 7 / 8 + 8192);
    wait_until(|| rig.recorder.status().unwrap().given_up_bytes as usize >= used_bytes / 8);
}

#[test]
fn notes_come_back_with_mended_dates_before_and_after_they_are_written() {
    let mut rig = Rig::new(Some(MIB));
    let fix = Fix { position: Position::new(52.1, -5.3), speed_km_h: Some(3.5), ..Fix::default() };
    let input = |value| Note::Input { topic: "car.ignition".into(), value };
    let mut notes = vec![(1, Note::Fix(fix)), (2, input(Ok(-0.5))), (3, input(Err(Quality::NotAvailable)))];
    notes.iter().for_each(|(time_us, note)| rig.recorder.note((*time_us, LIVE), note.clone()));
    rig.recorder.note_event("alert.low".into(), br#"{"ts":0.25}"#.into(), &rig.boot, 9);
    notes.push((250_000, Note::Event { topic: "alert.low".into(), json: br#"{"ts":0.25}"#.into() }));
    rig.turn(&frames_of(0, 10));
    rig.boot.began_unix_us = 5 * SECOND_US;
    rig.turn(&[]);
    notes.iter_mut().for_each(|(time_us, _)| *time_us += 5 * SECOND_US);

    let check = |recording: Recording| {
        let chunks: Vec<_> = recording.read(Stretch::ALL, Select::Notes).map(Result::unwrap).collect();
        assert!(matches!(&chunks[..], [chunk] if chunk.notes == notes && chunk.frames.is_empty()));
    };
    check(rig.recorder.recording().unwrap());
    rig.recorder.stop();
    check(opened(&rig.disk));
}

#[test]
fn a_stretch_of_a_replay_means_this_replay_alone() {
    let mut rig = Rig::new(Some(MIB));
    for _ in 0..2 {
        rig.recorder.stop();
        rig = Rig { recorder: Recorder::new(&rig.boot), ..rig };
        rig.configure(Some(MIB));
        rig.recorder.begin_replay();
        rig.recorder.name_bus(0, "can0");
        plain_frames(0..9).into_iter().for_each(|frame| rig.recorder.take_frame(frame, Timebase::UNIX));
        rig.turn(&[]);
    }
    let stretch = rig.recorder.stretch(Timebase::UNIX, 2, 5);
    assert_eq!(read(&rig.recorder.recording().unwrap(), stretch), (plain_frames(2..5), 0));
    assert_eq!(rig.frames().len(), 18);

    [5 * SECOND_US, 3].into_iter().for_each(|time_us| rig.recorder.reach_log_time(time_us));
    rig.recorder.take_frame(plain_frames(3..4)[0], Timebase::UNIX);
    rig.turn(&[]);
    let (recording, after_step) = (rig.recorder.recording().unwrap(), rig.recorder.stretch(Timebase::UNIX, 2, 5));
    assert_eq!([stretch, after_step].map(|it| read(&recording, it).0), [plain_frames(2..5), plain_frames(3..4)]);
}

#[test]
fn beside_a_live_bus_a_replay_is_not_recorded() {
    let mut rig = Rig::new(None);
    rig.recorder.begin_replay();
    rig.recorder.take_frame(plain_frames(0..1)[0], Timebase::UNIX);
    rig.turn(&plain_frames(1..3));
    assert_eq!(rig.frames(), plain_frames(1..3));
}

#[test]
fn an_event_in_the_turn_in_which_the_clock_is_set_keeps_its_date() {
    let mut rig = Rig::new(None);
    rig.boot.began_unix_us = 100 * SECOND_US;
    rig.recorder.note_event("alert.low".into(), br#"{"ts":101}"#.into(), &rig.boot, 0);
    rig.turn(&[]);
    assert_eq!(rig.recorder.recording().unwrap().spans(), [(101 * SECOND_US, 101 * SECOND_US)]);
}

#[test]
fn frames_that_a_bus_lost_are_a_gap_in_the_recording_and_in_a_capture() {
    let mut rig = Rig::new(Some(MIB));
    rig.recorder.note_lost_frames(3, 5);
    rig.turn(&plain_frames(0..9));
    let check = |recording: Recording| {
        for (stretch, gaps) in [(Stretch::unix(0, 3), 0), (Stretch::unix(4, 9), 1)] {
            let part = recording.export(stretch, b"{}", 1000).next().unwrap().unwrap();
            assert_eq!(read(&recording, stretch), (within(&plain_frames(0..9), stretch), gaps));
            assert_eq!(drain(Reading::of_capture(&part.bytes[..]).unwrap()), read(&recording, stretch));
        }
    };
    check(rig.recorder.recording().unwrap());
    rig.recorder.stop();
    check(opened(&rig.disk));
}
