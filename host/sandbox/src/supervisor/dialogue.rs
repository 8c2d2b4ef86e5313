//! The two conversations with the worker: loading a recipe, and calling it.

use std::time::{Duration, Instant};

use super::cache::CacheEntry;
use super::channel::Channel;
use super::failure::Stop;
use crate::limits::{Limit, Limits, MAX_CALL_BYTES, MAX_CALL_ITEMS, MAX_CODE_BYTES};
use crate::protocol::{Action, Answer, Error, Export, Host, Question};
use crate::wire::{CodeSource, Columns, Setup, WorkerMessage};

/// A recipe mostly reads the same fields of every batch. Sending them with the call saves a round
/// trip each, which costs more than the column.
const MAX_USUAL_FIELDS: usize = 8;

/// Has the worker load the recipe. Only here is the cache written: the worker has seen no other
/// recipe and has run none of this one, so the code that it returns can spoil no other entry.
pub fn load(
    mut channel: Channel,
    wasm: &[u8],
    limits: Limits,
    entry: Option<&CacheEntry>,
) -> Result<Channel, Stop> {
    let cached = entry.and_then(CacheEntry::find);
    let send_back = entry.is_some();
    let setup = Setup {
        limits,
        process_memory: limits.process_memory(wasm.len()),
        supervisor: std::process::id(),
        code: match &cached {
            Some(file) => CodeSource::Compiled(file.into()),
            None => CodeSource::Wasm { send_back },
        },
    };
    channel.allow(limits.compile_time, Limit::CompileTime);
    let sent = channel.send(&setup).and_then(|()| match cached {
        Some(_) => Ok(()),
        None => channel.send_bytes(wasm),
    });
    // A worker that gave up before it had read everything may have said why.
    let (WorkerMessage::Ready, _) = channel.receive()? else {
        return Err(Stop::Nonsense);
    };
    sent?;
    if let (Some(entry), None) = (entry, cached) {
        // Without the cache the next run is slower, and no more than that.
        let _ = entry.write(channel.receive_bytes(MAX_CODE_BYTES, Limit::CodeSize)?);
    }
    Ok(channel)
}

pub fn call(
    channel: &mut Channel,
    call: Export,
    host: &mut dyn Host,
    limits: Limits,
) -> Result<Result<(), Error>, Stop> {
    let mut columns = Columns::new();
    if let Export::Events { .. } = call {
        for field in &channel.usual_fields {
            let answer = host.answer(Question::Numbers(field.clone()));
            columns.push((field.clone(), answer.map_err(Stop::Host)?));
        }
    }
    channel.allow(limits.call_time, Limit::CallTime);
    channel.send(&(call, columns))?;
    let (mut items, mut bytes) = (0, 0);
    let (mut answering, mut slowest) = (Duration::ZERO, Duration::ZERO);
    loop {
        let (reply, size) = channel.receive()?;
        items += weight(&reply, call).max(1);
        bytes += size;
        if items > MAX_CALL_ITEMS || bytes > MAX_CALL_BYTES {
            return Err(Stop::Limit(Limit::CallOutput));
        }
        match reply {
            WorkerMessage::Returned(result) => return Ok(result),
            WorkerMessage::Action(action) => host.act(action).map_err(Stop::Host)?,
            WorkerMessage::Question(question) => {
                let field = match &question {
                    Question::Numbers(field) => Some(field.clone()),
                    _ => None,
                };
                let started = Instant::now();
                let answer = host.answer(question).map_err(Stop::Host)?;
                let took = started.elapsed();
                // The slowest answer is free: it may have had to fetch or index the debug info.
                answering += took.min(slowest);
                slowest = slowest.max(took);
                if answering > limits.answer_time() {
                    return Err(Stop::Limit(Limit::AnswerTime));
                }
                channel.send(&answer)?;
                let usual = &mut channel.usual_fields;
                if matches!(answer, Answer::Numbers(_)) && usual.len() < MAX_USUAL_FIELDS {
                    usual.extend(field.filter(|field| !usual.contains(field)));
                }
            }
            WorkerMessage::Ready | WorkerMessage::Failed(_) => return Err(Stop::Nonsense),
        }
    }
}

/// About how many lines a message makes the host write.
fn weight(reply: &WorkerMessage, call: Export) -> usize {
    let WorkerMessage::Action(action) = reply else {
        return 1;
    };
    match (action, call) {
        (Action::Print(text) | Action::Note(text), _) => text.lines().count(),
        (Action::Rows { rows, .. }, _) => rows.len(),
        (Action::Histogram(histogram), _) => histogram.buckets.len(),
        (Action::PrintEvents(Some(positions)), _) => positions.len(),
        (Action::PrintEvents(None), Export::Events { size }) => size as usize,
        _ => 1,
    }
}
