//! Entry points for `tests/fuzz`.

use std::io::Cursor;

use anyhow::Result;
use probebox_sandbox::protocol::{Lookup, Request, TallyRequest};

use super::format::{Fact, Piece};
use super::replay::Replay;
use super::{Recording, frames};
use crate::Cell;
use crate::event::batch::{Datum, DatumKind};
use crate::event::router::Router;
use crate::ids::RequestId;
use crate::mode::{EventSource, Mode};
use crate::report::Stopped;
use crate::request::spec::ParsedRequest;

/// Parses a request that has this text as its filter, and tests the filter on a number and on text.
pub fn filter(text: &str) {
    let request = Request {
        sites: vec![0],
        filters: vec![text.into()],
        ..Request::default()
    };
    if let Ok(ParsedRequest {
        condition: Some(condition),
        ..
    }) = ParsedRequest::parse(request)
    {
        condition.holds(|_| Datum::number(DatumKind::Signed, u64::MAX));
        condition.holds(|_| Datum::text(DatumKind::Text, text));
    }
}

/// Reads the bytes as a recording's file. To get past checksums and lengths, it also makes a file
/// of their lines: one that starts with `{` is a fact, and any other is a frame as it stands.
pub fn recording(bytes: &[u8]) {
    let _ = replay(bytes);
    let _ = replay_lines(bytes);
}

fn replay_lines(bytes: &[u8]) -> Result<()> {
    let mut file = Vec::new();
    frames::write_header(&mut file)?;
    for line in bytes.split(|&byte| byte == b'\n') {
        match line {
            [b'{', ..] => {
                frames::write_frame(&mut file, &postcard::to_stdvec(&Piece::Fact(line))?)?
            }
            _ => frames::write_frame(&mut file, line)?,
        }
    }
    replay(&file)
}

/// Plays the part of a recipe that asks for what was recorded, and looks at all of it.
fn replay(file: &[u8]) -> Result<()> {
    let open = || Recording::read(String::new(), Cursor::new(file.to_vec()));
    let (mut facts, mut replay, mut router) =
        (open()?.reader, Replay::new(open()?)?, Router::default());
    while let Some((fact, _)) = facts.fact()? {
        if let Fact::Probe { request, .. } = fact {
            let spec = ParsedRequest::parse(Request {
                sites: request.sites,
                reads: request.expressions,
                filters: request.filters,
                paired: request.paired,
                stands_by: request.stands_by,
                fills_from: request.fills_from,
                tally: request.keys.map(|keys| TallyRequest {
                    keys,
                    measure: request.measure,
                }),
            })?;
            let _ = replay.attach(&spec, &mut router)?;
        }
    }
    let _ = replay.lookup(&Lookup::Release);
    loop {
        let step = replay.step(u64::MAX, &mut router)?;
        for position in 0..router.batch.len() {
            router
                .event(position)
                .values()
                .for_each(|(_, cell)| drop(cell.to_string()));
        }
        router.column("$comm", |datum| Cell::from(datum).to_string());
        router.batch.clear();
        for probe in (0..router.next_request().0).map(RequestId) {
            if let Ok(groups) = replay.gained(probe, &mut router) {
                router.settle(probe, &groups);
                router.groups(probe, false);
            }
        }
        if step.stopped.is_some() {
            return replay.account(Stopped::Recipe, &mut router).map(drop);
        }
    }
}
