use std::cmp::Reverse;
use std::collections::BTreeMap;

use common::{Counts, Points, counts_table};
use probebox::{Group, Probe, Recipe, Result, Site, parameter};

probebox::recipe!(
    start,
    "../../common/counts.toml",
    "../../common/filter.toml",
    "../../common/places.toml",
);

fn start() -> Result<impl Recipe> {
    let points = Points::from_parameter()?;
    let mut probe = common::filtered(Probe::on(&points.sites))?;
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
    let by_point = points.share_functions() && !keys.contains(&"$site");
    keys.extend(by_point.then_some("$site"));
    Counts::new(
        table.sum("count"),
        probe.count_by(&keys)?,
        move |tally, mut groups| {
            if by_point {
                groups = merge_sites(groups, &points);
            }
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

/// Makes one group of the sites of each point. Each key starts with `$function` and ends with `$site`.
fn merge_sites(groups: Vec<Group>, points: &Points) -> Vec<Group> {
    let mut merged = BTreeMap::<String, Group>::new();
    for mut group in groups {
        group.key[0] = group.key.pop().and_then(|site| points.name(&site)).into();
        let count = std::mem::take(&mut group.count);
        // Values have no order, but their spellings do.
        merged
            .entry(format!("{:?}", group.key))
            .or_insert(group)
            .count += count;
    }
    let mut groups: Vec<_> = merged.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.count));
    groups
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
