mod nesting;
mod perfetto;
mod tables;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use common::{Limit, without_cold_fragments};
use probebox::{Events, Probe, Query, Recipe, Result, parameter};

use nesting::{Call, Nesting, Thread};

probebox::recipe!(start, "../../common/limit.toml", "../../common/places.toml");

/// One way to report the calls of the root.
trait Format {
    fn add(&mut self, thread: &Thread, root: Call);

    /// Called after each batch.
    fn flush(&mut self) {}

    fn finish(&mut self) {}
}

struct Calls {
    /// For each site, its function and whether that is a root.
    functions: BTreeMap<u32, (Rc<str>, bool)>,
    nesting: Nesting,
    slower_than: Option<Duration>,
    limit: Limit,
    format: Box<dyn Format>,
}

fn start() -> Result<Calls> {
    let depth: u32 = parameter("depth")?;
    let roots = common::sites(|query| query)?;
    let mut sites = common::sites(|query| query.with_callees(depth))?;
    let excluded: Vec<String> = parameter("exclude")?;
    for place in parameter::<Vec<String>>("also")? {
        let callees = Query::new(&place).with_callees(depth.saturating_sub(1));
        sites.extend(
            excluded
                .iter()
                .fold(callees, |query, glob| query.exclude(glob))
                .sites()?,
        );
    }

    let mut functions = BTreeMap::new();
    for site in &sites {
        let is_root =
            (roots.iter()).any(|root| root.function == site.function && root.module == site.module);
        functions.insert(site.id, (site.function.as_str().into(), is_root));
    }
    Probe::on(&without_cold_fragments(sites))
        .paired()
        .stream()?;

    let (format, merges): (Box<dyn Format>, _) = match parameter::<String>("format")?.as_str() {
        "each" => (Box::new(tables::Each::new()), false),
        "perfetto" => (Box::new(perfetto::Trace::default()), false),
        _ => (Box::new(tables::Sum::default()), true),
    };
    Ok(Calls {
        functions,
        nesting: Nesting::new(merges),
        slower_than: parameter("slower-than")?,
        limit: Limit::from_parameter()?,
        format,
    })
}

impl Calls {
    fn report(&mut self, thread: &Thread, roots: Vec<Call>) {
        for root in roots {
            let duration = Duration::from_nanos(root.duration);
            let slow = self.slower_than.is_none_or(|least| duration > least);
            if slow && self.limit.take(1) == 1 {
                self.format.add(thread, root);
            }
        }
    }
}

impl Recipe for Calls {
    fn events(&mut self, events: &Events) -> Result {
        let [sites, times, durations, depths, pids, tids, cpus] = [
            "$site",
            "$time",
            "$duration",
            "$depth",
            "$pid",
            "$tid",
            "$cpu",
        ]
        .map(|field| events.numbers(field));
        let (sites, times, durations, depths) = (sites?, times?, durations?, depths?);
        let (pids, tids, cpus) = (pids?, tids?, cpus?);

        for (at, command) in events.texts("$comm")?.into_iter().enumerate() {
            let (function, is_root) = self.functions[&(sites[at] as u32)].clone();
            let thread = Thread::new(pids[at], tids[at], cpus[at], command);
            let call = Call {
                function,
                is_root,
                start: times[at]
                    .cast_unsigned()
                    .saturating_sub(durations[at].cast_unsigned()),
                duration: durations[at].cast_unsigned(),
                count: 1,
                callees: Vec::new(),
            };
            let roots = self.nesting.returned(&thread, depths[at] as usize, call);
            self.report(&thread, roots);
        }
        self.format.flush();
        Ok(())
    }

    fn finish(&mut self) -> Result {
        for (thread, roots) in self.nesting.unfinished() {
            self.report(&thread, roots);
        }
        self.format.flush();
        self.format.finish();
        Ok(())
    }
}
