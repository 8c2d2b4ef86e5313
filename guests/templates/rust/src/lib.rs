//! Counts the calls of the functions that match a pattern.

// This also makes `println!` and `eprintln!` reach the operator.
#[macro_use]
extern crate probebox;

use probebox::{Probe, Query, Recipe, Result, Table, parameter};

recipe!(start);

fn start() -> Result<impl Recipe> {
    let place: String = parameter("place")?;
    let sites = Query::new(&place).sites()?;
    let calls = Probe::on(&sites).count_by(&["$function"])?;

    let table = Table::new("calls").key("function").sum("count");
    Ok(table.live(move || {
        let groups = calls.groups()?;
        let rows = groups.iter().map(|group| row![&group.key[0], group.count]);
        Ok(rows.collect())
    }))
}
