use common::{Counts, counts_table, frames, merge_equal};
use probebox::{Group, Probe, Query, Recipe, Result, Value, parameter, row};

probebox::recipe!(
    start,
    "../../common/counts.toml",
    "../../common/filter.toml",
    "../../common/places.toml",
);

fn start() -> Result<impl Recipe> {
    let most_frames: usize = parameter("frames")?;
    let mut keys = vec!["$function", "error"];
    if most_frames > 0 {
        keys.push("$callers");
    }
    let sites = common::without_cold_fragments(common::sites(Query::at_return)?);
    let failures = Probe::on(&sites)
        .read("error=$retval:errno")
        .filter("error != 0");
    let tally = common::filtered(failures)?.count_by(&keys)?;

    let table = counts_table("errors")?.key("function").key("error");
    Counts::new(
        table.sum("count").key("callers"),
        tally,
        move |_, groups| {
            // Stacks that differ only beyond the last frame shown make one row.
            let failures = groups.iter().map(|group| {
                let (function, error) =
                    (group.key[0].text().unwrap_or_default(), name(&group.key[1]));
                ((function, error, path(group, most_frames)), group.count)
            });
            let rows = merge_equal(failures).into_iter();
            Ok(rows
                .map(|((function, error, path), count)| row![function, error, count, path])
                .collect())
        },
    )
}

/// An error that has no name goes by its number.
fn name(error: &Value) -> String {
    let number = || error.number().unwrap_or_default().to_string();
    error.text().map_or_else(number, str::to_owned)
}

fn path(group: &Group, most_frames: usize) -> Option<String> {
    let callers: &Value = group.key.get(2)?;
    let mut callers = frames(&group.key[0], callers).split_off(1);
    callers.truncate(most_frames);
    Some(callers.join(" < "))
}
