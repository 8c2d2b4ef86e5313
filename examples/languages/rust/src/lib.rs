use std::collections::BTreeMap;

use probebox::{Events, Probe, Query, Recipe, Result, Table, row};

probebox::recipe!(start);

#[derive(Default)]
struct Totals {
    calls: u64,
    bytes: i64,
}

struct NfCt {
    names: BTreeMap<i64, String>,
    by_site: BTreeMap<i64, Totals>,
}

fn start() -> Result<impl Recipe> {
    let mut sites = Query::new("nf_conntrack:*").sites()?;
    sites.retain(|site| site.function.starts_with("nf_ct"));
    Probe::on(&sites).read("len=skb->len").stream()?;
    Ok(NfCt {
        names: sites
            .iter()
            .map(|site| (site.id.into(), site.function.clone()))
            .collect(),
        by_site: BTreeMap::new(),
    })
}

impl Recipe for NfCt {
    fn events(&mut self, events: &Events) -> Result {
        for (site, len) in events
            .numbers("$site")?
            .into_iter()
            .zip(events.numbers("len")?)
        {
            let totals = self.by_site.entry(site).or_default();
            totals.calls += 1;
            totals.bytes += len;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result {
        let rows = (self.by_site.iter())
            .map(|(site, totals)| row![&self.names[site], totals.calls, totals.bytes]);
        let table = Table::new("calls").key("function").sum("count");
        table.sum("packets:bytes").print(&rows.collect::<Vec<_>>());
        Ok(())
    }
}
