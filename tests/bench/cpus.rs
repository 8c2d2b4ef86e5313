//! The reader's processor time for an event, as the same events are spread over more CPUs.

use std::fs::File;
use std::io::{BufWriter, Seek, Write};

use probebox_probe::RawValue;
use probebox_tracefs::testing::read_files;
use rustix::time::{ClockId, clock_gettime};

use crate::measure::median;
use crate::table::{Row, Unit};
use crate::{Bench, Group};

pub const GROUP: Group = Group {
    name: "cpus",
    about: "reading made-up buffers of 2 to 256 CPUs",
    usual: false,
    emulated: None,
    native: Some(rows),
};

const EVENTS: u64 = 4_000_000;
const EVENT: u16 = 7;
const PAGE: usize = 4096;
const HEADER: usize = 16;
/// A word of length and time, the common fields, an address and a value.
const RECORD: usize = 4 + 24;

/// A file of ring-buffer pages for each CPU. Each event is on a CPU that is drawn at random.
fn buffers(cpus: usize, mut random: fastrand::Rng) -> Vec<File> {
    let mut times = vec![Vec::new(); cpus];
    (0..EVENTS).for_each(|event| times[random.usize(..cpus)].push(event * 100));
    let write = |times: &Vec<u64>| {
        let mut file = BufWriter::new(tempfile::tempfile().expect("there is a temporary file"));
        for times in times.chunks((PAGE - HEADER) / RECORD) {
            let mut page = [times[0], (times.len() * RECORD) as u64]
                .map(u64::to_le_bytes)
                .concat();
            for (time, before) in times.iter().zip([times[0]].iter().chain(times)) {
                page.extend(
                    (((time - before) as u32) << 5 | (RECORD as u32 / 4 - 1)).to_le_bytes(),
                );
                page.extend(
                    [u64::from(EVENT) | 1000 << 32, 1, random.u64(..16)]
                        .map(u64::to_le_bytes)
                        .concat(),
                );
            }
            page.resize(PAGE, 0);
            file.write_all(&page).expect("there is room");
        }
        file.into_inner().expect("there is room")
    };
    times.iter().map(write).collect()
}

/// Of all threads together.
fn processor_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn cost(files: &[File], is_tally: bool) -> f64 {
    let rewound = |mut file: &File| file.rewind().and_then(|()| file.try_clone());
    let files = files.iter().map(rewound).collect::<Result<_, _>>();
    let (start, mut hits, mut latest) = (processor_seconds(), 0, 0);
    let read = read_files(
        files.expect("they are plain files"),
        EVENT,
        is_tally,
        |batch| {
            for hit in batch.iter() {
                assert!(hit.stamp_ns >= latest, "the hits are out of order");
                assert!(matches!(hit.value(0), Some(RawValue::Int(..16))));
                (hits, latest) = (hits + u64::from(hit.count), hit.stamp_ns);
            }
        },
    );
    read.expect("the pages are well formed");
    assert_eq!(hits, EVENTS);
    (processor_seconds() - start) / EVENTS as f64
}

fn rows(bench: &Bench) -> Vec<Row> {
    let row = |cpus: usize| {
        let files = buffers(cpus, bench.random());
        let cost = |is_tally| {
            Unit::Seconds.show(median((0..bench.rounds(5)).map(|_| cost(&files, is_tally))))
        };
        let header = ["CPUs", "An event in time order", "An event of a tally"];
        Row::new(&header, vec![cpus.to_string(), cost(false), cost(true)])
    };
    [2, 8, 32, 128, 256].map(row).into()
}
