use std::cmp::Reverse;
use std::time::Duration;

use probebox::{
    Error, Events, Group, Probe, Recipe, Result, Row, Table, Tally, histogram, parameter, row,
    tick_every,
};

probebox::recipe!(
    start,
    "../../common/filter.toml",
    "../../common/places.toml"
);

struct Latency {
    durations: Tally,
    table: Table,
    top: usize,
}

fn start() -> Result<Latency> {
    let shown: Vec<String> = parameter("show")?;
    let threshold: Option<Duration> = parameter("slower-than")?;
    if threshold.is_none() && !shown.is_empty() {
        let error = Error::invalid("--show adds values to slow calls, and no threshold is given");
        return Err(error.help("add one, such as --slower-than 10ms"));
    }

    let sites = common::without_cold_fragments(common::sites(|query| query)?);
    let calls = || common::filtered(Probe::on(&sites).paired().read_all(&shown));
    let durations = calls()?.measure_by("$duration", &["$function"])?;
    if let Some(threshold) = threshold {
        let slow = format!("$duration > {}", threshold.as_nanos());
        calls()?.filter(&slow).stream()?;
    } else {
        tick_every(Duration::from_secs(1));
    }

    let table = Table::new("latency").key("function").sum("calls");
    let table = table.sum("total:ns").min("min:ns").derived("mean:ns");
    Ok(Latency {
        durations,
        table: table.max("max:ns"),
        top: parameter::<Option<usize>>("top")?.unwrap_or(usize::MAX),
    })
}

impl Latency {
    fn slowest(&self) -> Result<Vec<Group>> {
        let mut functions = self.durations.groups()?;
        functions.sort_unstable_by_key(|function| Reverse(function.sum));
        functions.truncate(self.top);
        Ok(functions)
    }
}

fn rows(functions: &[Group]) -> Vec<Row> {
    let row = |f: &Group| {
        let mean = f.sum.checked_div(f.count.cast_signed());
        row![&f.key[0], f.count, f.sum, f.min, mean, f.max]
    };
    functions.iter().map(row).collect()
}

impl Recipe for Latency {
    fn events(&mut self, slow_calls: &Events) -> Result {
        slow_calls.print();
        Ok(())
    }

    fn tick(&mut self) -> Result {
        self.table.preview(&rows(&self.slowest()?));
        Ok(())
    }

    fn finish(&mut self) -> Result {
        let functions = self.slowest()?;
        // The slowest comes last, where it stays on the screen.
        for function in functions.iter().rev() {
            let name = function.key[0].text().unwrap_or_default();
            histogram("latency", name, "ns", &function.buckets);
        }
        self.table.print(&rows(&functions));
        self.durations.unfinished(print_oldest)
    }
}

fn print_oldest(calls: &Events) -> Result {
    const MOST: usize = 20;
    if calls.count() == 0 {
        return Ok(());
    }
    let mut rows = vec![Row::new(); calls.count().min(MOST)];
    for field in ["$function", "$pid", "$tid", "$comm", "$duration"] {
        let cells = rows.iter_mut().zip(calls.values(field)?);
        cells.for_each(|(row, cell)| row.push(cell));
    }
    let table = Table::new("unfinished").key("function").key("pid");
    let table = table.key("tid").key("comm").derived("running:ns");
    table.print(&rows);
    Ok(())
}
