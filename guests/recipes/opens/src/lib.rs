use common::Limit;
use probebox::{Error, Events, Probe, Query, Recipe, Result, Table, parameter, row};

probebox::recipe!(start, "../../common/filter.toml", "../../common/limit.toml");

struct Opens {
    limit: Limit,
    table: Table,
}

fn start() -> Result<Opens> {
    // A probe cannot read a path from a page that the process has yet to touch, so the kernel's
    // own copy stands in. That alone would miss the opens that fail before the lookup.
    let lookups = Query::new("do_filp_open").or_else("do_file_open").sites()?;
    let lookups = Probe::on(&lookups).read("path=pathname->name:string");
    let opens = Probe::at("do_sys_openat2")?.paired().read_all(&[
        "path=filename:ustring",
        "flags=how->flags",
        "fd=$retval",
        "error=$retval:errno",
    ]);
    // The host does all filtering, so that a recording holds no more than is printed.
    let mut opens = common::filtered(opens.fill_from(&lookups.stand_by()?))?;
    if parameter("failed")? {
        opens = opens.filter("fd < 0");
    }
    if let Some(text) = parameter::<Option<String>>("path")? {
        if text.contains(|c: char| c.is_control() || "*?\"\\".contains(c)) {
            let error =
                Error::invalid("--path takes plain text, without wildcards, quotes or backslashes");
            return Err(error.help("for a pattern, write --filter 'path ~ \"*.conf\"'"));
        }
        opens = opens.filter(&format!("path ~ \"*{text}*\""));
    }
    opens.stream()?;

    let table = Table::new("opens").key("time:ns").key("pid").key("comm");
    Ok(Opens {
        limit: Limit::from_parameter()?,
        table: table.key("fd").key("error").key("mode").key("path"),
    })
}

impl Recipe for Opens {
    fn events(&mut self, events: &Events) -> Result {
        let (times, durations) = (events.numbers("$time")?, events.numbers("$duration")?);
        let (pids, commands) = (events.numbers("$pid")?, events.texts("$comm")?);
        let (fds, errors) = (events.numbers("fd")?, events.values("error")?);
        let flags = events.values("flags")?;

        let mut rows = Vec::new();
        for (at, path) in events.values("path")?.into_iter().enumerate() {
            let (began, failed) = (times[at] - durations[at], fds[at] < 0);
            let (fd, error) = ((!failed).then_some(fds[at]), failed.then_some(&errors[at]));
            let mode = flags[at].number().map(mode);
            rows.push(row![began, pids[at], &commands[at], fd, error, mode, path]);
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
