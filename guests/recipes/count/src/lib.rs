use common::{Counts, counts_table, field_name};
use probebox::{Error, Recipe, Result, Site, parameter};

probebox::recipe!(
    start,
    "../../common/counts.toml",
    "../../common/filter.toml",
    "../../common/read.toml",
    "../../common/places.toml",
);

/// The fields that every event has, and that are worth counting by.
const BUILT_IN: [&str; 5] = ["$cpu", "$pid", "$tid", "$comm", "$module"];

fn start() -> Result<impl Recipe> {
    let mut probe = common::probe(&common::sites("place", |query| query)?)?;
    let by: Vec<String> = parameter("by")?;
    let per_site: bool = parameter("per-site")?;

    let mut keys = vec!["$function"];
    if per_site {
        keys.push("$site");
    }
    if parameter("per-process")? {
        keys.extend(["$pid", "$comm"]);
    }
    for value in &by {
        if ["$params", "$vars"].contains(&value.as_str()) {
            let message = format!("--by takes one value, and `{value}` stands for several");
            return Err(Error::invalid(message).help("give each its own --by"));
        }
        if !BUILT_IN.contains(&value.as_str()) {
            probe = probe.read(value);
        } else if keys.contains(&value.as_str()) {
            continue;
        }
        keys.push(field_name(value));
    }

    let mut table = counts_table("calls")?;
    for column in column_names(&keys) {
        // The colon says that there is no unit, whatever the name holds.
        table = table.key(&format!("{column}:"));
    }
    Counts::new(
        table.sum("count"),
        probe.count_by(&keys)?,
        move |tally, groups| {
            let mut rows = Vec::new();
            for group in groups {
                let mut row = group.key;
                if per_site {
                    row[1] = describe(tally.site(&row[1])?).into();
                }
                row.push(group.count.into());
                rows.push(row);
            }
            Ok(rows)
        },
    )
}

/// A name for each key's column. None is used twice, though a parameter is often called `count`.
fn column_names(keys: &[&str]) -> Vec<String> {
    let mut names = Vec::new();
    for key in keys {
        let mut name = key.trim_start_matches('$').to_owned();
        while name == "count" || name == "time" || names.contains(&name) {
            name.insert_str(0, "by_");
        }
        names.push(name);
    }
    names
}

fn describe(site: &Site) -> String {
    if site.returns {
        format!("{}:{}%return", site.module, site.symbol)
    } else {
        format!("{}:{}+{}", site.module, site.symbol, site.offset)
    }
}
