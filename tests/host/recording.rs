//! A recording is untrusted input.

use std::fs;

use probebox_tests::{Output, probebox, repository, sh, text, write};

fn kept() -> Vec<u8> {
    fs::read(repository(
        "tests/compatibility/0.1.0/tests/reads.recording",
    ))
    .unwrap()
}

fn replay(bytes: &[u8]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    write(file.path(), bytes);
    probebox(["replay", "--json", text(file.path())]).output()
}

/// Where each frame ends.
fn frame_ends(bytes: &[u8]) -> Vec<usize> {
    let next =
        |&at: &usize| Some(at + 12 + u32::from_le_bytes(*bytes[at..].first_chunk()?) as usize);
    std::iter::successors(Some(16), next).skip(1).collect()
}

#[test]
fn a_recording_that_is_cut_gives_the_events_before_the_cut() {
    let bytes = kept();
    let events = replay(&bytes).exited(0).json("event");
    let ends = frame_ends(&bytes);
    replay(&bytes[..ends[0] - 1])
        .exited(1)
        .said(&["ends before its run began"]);
    for cut in ends[1..].iter().map(|end| end - 1) {
        let replayed = replay(&bytes[..cut]).exited(0).said(&["cut short"]);
        assert!(events.starts_with(&replayed.json("event")), "{replayed}");
    }
}

#[test]
fn a_damaged_newer_or_foreign_file_is_refused_by_its_fault() {
    let changed = |at: usize| {
        let mut bytes = kept();
        bytes[at] ^= 3;
        replay(&bytes).exited(1)
    };
    changed(0).said(&["not a probebox recording"]);
    changed(12).said(&["format 2", "upgrade probebox"]);
    changed(1000).said(&["checksum"]);
    changed(kept().len() - 1).said(&["damaged", "checksum"]);
    replay(b"").exited(1).said(&["not a probebox recording"]);
}

#[test]
fn a_recording_replays_in_less_address_space_than_guard_pages_take() {
    let file = repository("tests/compatibility/0.1.0/tests/reads.recording");
    let line = probebox(["replay", "--json", &file]).shell_line();
    assert_eq!(
        sh(&format!("ulimit -v 4000000; {line}")),
        replay(&kept()).stdout
    );
}
