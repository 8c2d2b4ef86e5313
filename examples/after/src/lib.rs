//! Changes its probes during the run, so that the busy ones cost nothing until they matter.

use std::time::Duration;

use probebox::{
    Events, Probe, Query, Recipe, Result, Site, Stream, Table, Tally, eprintln, parameter, row,
    tick_every,
};

probebox::recipe!(start);

struct After {
    trigger: Option<Stream>,
    sites: Vec<Site>,
    calls: Option<Tally>,
}

fn start() -> Result<After> {
    Ok(After {
        trigger: Some(Probe::at(&parameter::<String>("trigger")?)?.stream()?),
        sites: Query::new(&parameter::<String>("place")?).sites()?,
        calls: None,
    })
}

impl Recipe for After {
    fn events(&mut self, _: &Events) -> Result {
        if let Some(trigger) = self.trigger.take() {
            trigger.remove()?;
            self.calls = Some(Probe::on(&self.sites).count_by(&["$function"])?);
            // The host arms the new probe when this call returns, so before the next one.
            tick_every(Duration::from_millis(10));
        }
        Ok(())
    }

    fn tick(&mut self) -> Result {
        eprintln!("triggered, and now counting {} sites", self.sites.len());
        tick_every(Duration::ZERO);
        Ok(())
    }

    fn finish(&mut self) -> Result {
        let groups = self.calls.as_ref().map_or(Ok(Vec::new()), Tally::groups)?;
        let rows: Vec<_> = groups.iter().map(|g| row![&g.key[0], g.count]).collect();
        Table::new("calls")
            .key("function")
            .sum("count")
            .print(&rows);
        Ok(())
    }
}
