//! Entry points for the benchmark and for other crates' tests.

use std::fs::File;
use std::io::{self, Seek};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use probebox_probe::{FetchType, HitBatch, Place, Probe, Scope};

use crate::define::filter;
use crate::fs::format::{FieldStorage, RecordField};
use crate::read::buffer::RingBuffer;
use crate::read::decoder::{Decoding, Demux, HitDecoder};
use crate::read::layout::RecordLayout;
use crate::read::merge::{BufferKind, Merge};
use crate::read::queue::{SharedQueue, Tallied};
use crate::read::readers::Readers;

/// The probe's filter in the kernel's syntax, in which its reads are `a0`, `a1` and so on.
pub fn kernel_filter(probe: &Probe) -> Option<String> {
    filter::text(probe, &|read| Some(format!("a{read}")))
}

/// Reads files of 4 KiB pages, one for each CPU, as a run reads the kernel's buffers.
/// A hit's one value is the third word of its record.
pub fn read_files(
    files: Vec<File>,
    event: u16,
    is_tally: bool,
    mut each: impl FnMut(&HitBatch),
) -> Result<()> {
    let (readers, mut merge) = (Readers::start(files.len())?, Merge::new());
    let (mut decoder, probe) = (
        HitDecoder::new(Scope::Everything),
        Probe::new("", Place::Address(0)),
    );
    let value = RecordField {
        offset: 16,
        size: 8,
        signed: false,
        storage: FieldStorage::Inline,
    };
    decoder.demux.insert(event, Demux::Shared(vec![probe.id]));
    decoder.probes[probe.id] = Some(Decoding {
        reads: 1,
        ..Decoding::new(
            &probe,
            RecordLayout::Fields(vec![(Some(value), FetchType::POINTER)]),
            0,
            0,
        )
    });
    for (cpu, file) in (0..).zip(files) {
        let tallied = Tallied {
            events: is_tally.then_some(event).into_iter().collect(),
            since: 0,
        };
        merge.add(
            BufferKind::Hits,
            cpu,
            readers.add(cpu, RingBuffer::new(file.into(), 4096), tallied)?,
        );
    }
    // A plain file is always readable, so a reader at its end would spin where the kernel lets it sleep.
    let position =
        |queue: &SharedQueue<Arc<File>>| (&*queue.lock().buffer.source).stream_position();
    let read_so_far = || {
        merge
            .queues(BufferKind::Hits)
            .map(position)
            .sum::<io::Result<u64>>()
    };
    let mut before = None;
    while before.replace(read_so_far()?) != before {
        thread::sleep(Duration::from_millis(20));
    }
    drop(readers);
    let (mut batch, mut more) = (HitBatch::default(), true);
    while more {
        batch.clear();
        more = merge
            .read(0, true, 4096, |kind, cpu, record, moment| {
                decoder.take(kind, cpu, record, moment, &mut batch)
            })?
            .more;
        each(&batch);
    }
    Ok(())
}
