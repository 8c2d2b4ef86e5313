use std::collections::BTreeMap;

use common::Limit;
use probebox::{Events, Probe, Recipe, Result, Stream, Table, Value, parameter, row};

probebox::recipe!(start, "../../common/filter.toml", "../../common/limit.toml");

const MOST_LOOKUPS: usize = 1 << 16;

struct Opens {
    lookups: Stream,
    /// Each thread's last lookup: its time and its path.
    looked_up: BTreeMap<i64, (i64, Value)>,
    only_failed: bool,
    wanted_path: Option<String>,
    limit: Limit,
    table: Table,
}

fn start() -> Result<Opens> {
    // A probe cannot read a path from a page that the process has yet to touch, so the kernel's
    // own copy stands in. That alone would miss the opens that fail before the lookup.
    let lookups = Probe::at("do_filp_open")?
        .read("path=pathname->name:string")
        .stream()?;
    let opens = Probe::at("do_sys_openat2")?.paired().read_all(&[
        "path=filename:ustring",
        "flags=how->flags",
        "fd=$retval",
        "error=$retval:errno",
    ]);
    common::filtered(opens)?.stream()?;

    let table = Table::new("opens").key("time:ns").key("pid").key("comm");
    Ok(Opens {
        lookups,
        looked_up: BTreeMap::new(),
        only_failed: parameter("failed")?,
        wanted_path: parameter("path")?,
        limit: Limit::from_parameter()?,
        table: table.key("fd").key("error").key("mode").key("path"),
    })
}

impl Recipe for Opens {
    fn events(&mut self, events: &Events) -> Result {
        let (probes, tids) = (events.numbers("$probe")?, events.numbers("$tid")?);
        let (times, durations) = (events.numbers("$time")?, events.numbers("$duration")?);
        let (pids, commands) = (events.numbers("$pid")?, events.texts("$comm")?);
        let (fds, errors) = (events.numbers("fd")?, events.values("error")?);
        let flags = events.values("flags")?;

        let mut rows = Vec::new();
        for (at, mut path) in events.values("path")?.into_iter().enumerate() {
            if probes[at] == self.lookups.id() {
                self.looked_up.insert(tids[at], (times[at], path));
                continue;
            }
            let began = times[at] - durations[at];
            let lookup = self
                .looked_up
                .remove(&tids[at])
                .filter(|(time, _)| *time >= began);
            if let (Value::Null, Some((_, kernels_copy))) = (&path, lookup) {
                path = kernels_copy;
            }
            let failed = fds[at] < 0;
            let contains = |wanted: &String| path.text().is_some_and(|path| path.contains(wanted));
            if (failed || !self.only_failed) && self.wanted_path.as_ref().is_none_or(contains) {
                let (fd, error) = ((!failed).then_some(fds[at]), failed.then_some(&errors[at]));
                let mode = flags[at].number().map(mode);
                rows.push(row![began, pids[at], &commands[at], fd, error, mode, path]);
            }
        }
        // An exec looks its program up too, and no open comes to take that path away.
        if self.looked_up.len() > MOST_LOOKUPS {
            let recent = times.last().map_or(0, |now| now - 1_000_000_000);
            self.looked_up.retain(|_, (time, _)| *time > recent);
        }
        rows.truncate(self.limit.take(rows.len()));
        if !rows.is_empty() {
            self.table.append(&rows);
        }
        Ok(())
    }
}

/// What an open may do to the file. These flags have the same values on every supported architecture.
fn mode(flags: i64) -> String {
    const O_PATH: i64 = 0o10000000;
    if flags & O_PATH != 0 {
        return "path".into();
    }
    let mut mode = ["r", "w", "rw", "ioctl"][(flags & 3) as usize].to_owned();
    for (bit, name) in [
        (0o100, ",creat"),
        (0o200, ",excl"),
        (0o1000, ",trunc"),
        (0o2000, ",append"),
    ] {
        if flags & bit != 0 {
            mode.push_str(name);
        }
    }
    mode
}
