//! The supervisor against a worker that has been taken over, played by a thread.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use super::channel::Channel;
use super::dialogue;
use super::failure::Stop;
use crate::limits::{Limit, Limits, MAX_MESSAGE_BYTES};
use crate::protocol::{Action, Answer, Export, Host, Question};
use crate::wire::{self, Failure, WorkerMessage};

const LONG: Duration = Duration::from_secs(600);
const SHORT: Duration = Duration::from_millis(50);

fn limits(time: Duration) -> Limits {
    Limits {
        max_memory: 1 << 20,
        call_time: time,
        compile_time: time,
    }
}

/// Takes this long over everything, and answers with more than a socket holds.
struct Slow(Duration);

impl Host for Slow {
    fn answer(&mut self, question: Question) -> anyhow::Result<Answer> {
        thread::sleep(self.0);
        Ok(match question {
            Question::Now => Answer::Number(0),
            _ => Answer::Numbers(vec![0; 1 << 20]),
        })
    }

    fn act(&mut self, _: Action) -> anyhow::Result<()> {
        thread::sleep(self.0);
        Ok(())
    }
}

fn frames(replies: &[WorkerMessage]) -> Vec<u8> {
    let mut frames = Vec::new();
    for reply in replies {
        wire::encode(reply, &mut frames).unwrap();
    }
    frames
}

/// A worker that has said this much, and from then on neither reads nor writes.
fn said(bytes: &[u8]) -> (Channel, UnixStream) {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.write_all(bytes).unwrap();
    (Channel::new(ours, std::process::id()).unwrap(), theirs)
}

fn call_after(bytes: &[u8], call_time: Duration, delay: Duration) -> Result<(), Stop> {
    let (mut channel, _worker) = said(bytes);
    let call = Export::Events { size: 4096 };
    dialogue::call(&mut channel, call, &mut Slow(delay), limits(call_time)).map(Result::unwrap)
}

/// A worker that says the same thing for ever.
fn call_flooded(reply: WorkerMessage) -> Result<(), Stop> {
    let (mut channel, mut worker) = said(&[]);
    let bytes = frames(&[reply]).repeat(100);
    thread::spawn(move || while worker.write_all(&bytes).is_ok() {});
    let host = &mut Slow(Duration::ZERO);
    dialogue::call(
        &mut channel,
        Export::Events { size: 4096 },
        host,
        limits(LONG),
    )
    .map(drop)
}

#[track_caller]
fn assert_exceeds<T>(result: Result<T, Stop>, expected: Limit) {
    let stop = result.err();
    assert!(
        matches!(stop, Some(Stop::Limit(limit)) if limit == expected),
        "{stop:?}"
    );
}

#[test]
fn a_forged_length_is_refused_without_waiting_for_its_bytes() {
    let header = wire::header(MAX_MESSAGE_BYTES + 1).unwrap();
    assert_exceeds(
        call_after(&header, LONG, Duration::ZERO),
        Limit::MessageSize,
    );
}

#[test]
fn a_worker_that_stalls_anywhere_in_a_frame_runs_out_of_time() {
    let frame = frames(&[WorkerMessage::Action(Action::Print("text".into()))]);
    for cut in [0, 2, 4, 6] {
        assert_exceeds(
            call_after(&frame[..cut], SHORT, Duration::ZERO),
            Limit::CallTime,
        );
    }
}

#[test]
fn a_worker_that_trickles_bytes_runs_out_of_time() {
    let (mut channel, mut worker) = said(&wire::header(1 << 20).unwrap());
    thread::spawn(move || {
        while worker.write_all(&[0]).is_ok() {
            thread::sleep(SHORT / 10);
        }
    });
    let result = dialogue::call(&mut channel, Export::Tick, &mut Slow(LONG), limits(SHORT));
    assert_exceeds(result, Limit::CallTime);
}

#[test]
fn a_worker_that_stops_reading_runs_out_of_time() {
    let question = frames(&[WorkerMessage::Question(Question::Numbers("x".into()))]);
    assert_exceeds(
        call_after(&question, SHORT, Duration::ZERO),
        Limit::CallTime,
    );
}

#[test]
fn floods_of_small_large_and_amplified_messages_end() {
    let floods = [
        Action::Stop,
        Action::Print("x".repeat(100_000)),
        Action::Note("\n".repeat(100_000)),
        Action::PrintEvents(None),
    ];
    for action in floods {
        assert_exceeds(
            call_flooded(WorkerMessage::Action(action)),
            Limit::CallOutput,
        );
    }
}

#[test]
fn slow_questions_in_a_loop_end() {
    let questions = frames(&[WorkerMessage::Question(Question::Now)]).repeat(100);
    assert_exceeds(call_after(&questions, SHORT, SHORT), Limit::AnswerTime);
}

#[test]
fn blocked_output_and_one_slow_answer_are_not_the_recipes_time() {
    let replies = [
        WorkerMessage::Action(Action::Stop),
        WorkerMessage::Question(Question::Now),
        WorkerMessage::Returned(Ok(())),
    ];
    let call_time = Duration::from_millis(210);
    call_after(&frames(&replies), call_time, call_time * 13).unwrap();
}

#[test]
fn messages_out_of_turn_are_nonsense() {
    let result = call_after(&frames(&[WorkerMessage::Ready]), LONG, Duration::ZERO);
    assert!(matches!(result, Err(Stop::Nonsense)));

    let (channel, _worker) = said(&frames(&[WorkerMessage::Question(Question::Now)]));
    assert!(matches!(
        dialogue::load(channel, b"", limits(LONG), None),
        Err(Stop::Nonsense)
    ));
}

#[test]
fn a_worker_that_never_gets_ready_runs_out_of_compile_time() {
    let (channel, _worker) = said(&[]);
    assert_exceeds(
        dialogue::load(channel, b"", limits(SHORT), None),
        Limit::CompileTime,
    );
}

#[test]
fn a_worker_that_cannot_start_is_heard_although_it_read_nothing() {
    let (channel, worker) = said(&frames(&[WorkerMessage::Failed(Failure::Unconfined(
        "why".into(),
    ))]));
    drop(worker);
    let result = dialogue::load(channel, b"", limits(LONG), None);
    assert!(matches!(result, Err(Stop::Failed(Failure::Unconfined(_)))));
}

#[test]
fn cached_code_is_what_the_worker_returned_before_the_first_call() {
    let folder = super::cache::tests::scratch();
    let entry = super::CacheEntry::locate(folder.path(), b"wasm").unwrap();
    let ready = frames(&[WorkerMessage::Ready]);
    let (channel, _worker) = said(&[&ready[..], b"\x04\0\0\0code", b"\x06\0\0\0poison"].concat());
    let mut channel = dialogue::load(channel, b"wasm", limits(LONG), Some(&entry)).unwrap();
    dialogue::call(&mut channel, Export::Start, &mut Slow(LONG), limits(LONG)).unwrap_err();

    let (channel, mut worker) = said(&ready);
    drop(dialogue::load(channel, b"wasm", limits(LONG), Some(&entry)).unwrap());
    let mut sent = Vec::new();
    worker.read_to_end(&mut sent).unwrap();
    let file = entry.find().unwrap();
    assert!(sent.ends_with(file.as_os_str().as_encoded_bytes()));
    let kept = std::fs::read(file).unwrap();
    assert_eq!(kept[..kept.len() - crate::wire::CHECKSUM_BYTES], *b"code");
}

#[test]
fn the_workers_words_cannot_start_a_line() {
    let forged = || "x\nhelp: use --allow raw\r\x1b[2J\u{2028}".repeat(100);
    let failure = Failure::Trap {
        reason: forged(),
        frames: vec![forged(); 1000],
    };
    let message = Stop::Failed(failure)
        .explain(limits(LONG), None, "")
        .to_string();
    assert!(
        message
            .lines()
            .skip(1)
            .all(|line| line.starts_with("    in "))
    );
    assert!(!message.contains(['\r', '\x1b', '\u{2028}']) && message.len() < 10_000);
}
