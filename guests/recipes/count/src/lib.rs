use common::{Counts, counts_table};
use probebox::{Probe, Recipe, Result, Site, parameter};

probebox::recipe!(
    start,
    "../../common/counts.toml",
    "../../common/filter.toml",
    "../../common/places.toml",
);

fn start() -> Result<impl Recipe> {
    let sites = common::sites(|query| query)?;
    let mut probe = common::filtered(Probe::on(&sites))?;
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
        let key = match value.split_once('=') {
            Some((name, _)) => {
                probe = probe.read(value);
                name.trim()
            }
            None => value,
        };
        if !keys.contains(&key) {
            keys.push(key);
        }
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
