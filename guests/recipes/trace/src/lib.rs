use common::Limit;
use probebox::{Events, Probe, Recipe, Result, parameter, parse_definition};

probebox::recipe!(
    start,
    "../../common/filter.toml",
    "../../common/limit.toml",
    "../../common/places.toml",
);

struct Trace(Limit);

fn start() -> Result<Trace> {
    for text in parameter::<Vec<String>>("definition")? {
        let mut definition = parse_definition(&text)?;
        if parameter("stack")? {
            definition.values.push("$callers".into());
        }
        let sites = common::query(&definition.place)?.sites()?;
        common::filtered(Probe::on(&sites).read_all(&definition.values))?.stream()?;
    }
    Ok(Trace(Limit::from_parameter()?))
}

impl Recipe for Trace {
    fn events(&mut self, events: &Events) -> Result {
        match self.0.take(events.count()) {
            all if all == events.count() => events.print(),
            some => events.print_only(0..some),
        }
        Ok(())
    }
}
