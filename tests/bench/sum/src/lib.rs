use probebox::{Events, Probe, Recipe, Result, Table, parameter, parse_definition, row};

probebox::recipe!(start);

#[derive(Default)]
struct Sum {
    events: u64,
    sum: i64,
}

fn start() -> Result<Sum> {
    let definition = parse_definition(&parameter::<String>("definition")?)?;
    let probe = Probe::at(&definition.place)?;
    probe.read_all(&definition.values).stream()?;
    Ok(Sum::default())
}

impl Recipe for Sum {
    fn events(&mut self, events: &Events) -> Result {
        let counts = events.numbers("count")?;
        self.events += counts.len() as u64;
        self.sum += counts.iter().sum::<i64>();
        Ok(())
    }

    fn finish(&mut self) -> Result {
        let table = Table::new("sum").sum("events").sum("sum");
        table.print(&[row![self.events, self.sum]]);
        Ok(())
    }
}
