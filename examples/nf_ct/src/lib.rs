use probebox::{Probe, Query, Recipe, Result, Table, row};

probebox::recipe!(start);

fn start() -> Result<impl Recipe> {
    let mut sites = Query::new("nf_conntrack:*").sites()?;
    sites.retain(|site| site.function.starts_with("nf_ct"));
    let calls = Probe::on(&sites).count_by(&["$site"])?;

    let table = Table::new("calls").key("function").key("section");
    Ok(table.key("file").sum("count").live(move || {
        let mut rows = Vec::new();
        for group in calls.groups()? {
            let site = calls.site(&group.key[0])?;
            let file = site.file()?;
            rows.push(row![&site.function, &site.section, file, group.count]);
        }
        Ok(rows)
    }))
}
