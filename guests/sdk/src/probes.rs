use std::collections::BTreeMap;

use crate::{Definition, Error, Group, Result, Site, Value, wit};

/// Splits what an operator types, `PLACE [VALUE]...`, into its parts.
pub fn parse_definition(text: &str) -> Result<Definition> {
    Ok(wit::probes::parse(text)?)
}

/// A request for a probe. The host arms it when the current call returns.
///
/// Everything in an event is a *field*: a value that the probe [reads](Self::read), or one of
/// `$time`, `$cpu`, `$pid`, `$tid`, `$comm`, `$probe`, `$site`, `$function`, `$module` and
/// `$callers`. A [paired](Self::paired) probe also has `$duration` and `$depth`.
#[must_use]
pub struct Probe {
    request: wit::probes::Request,
    sites: Vec<Site>,
}

impl Probe {
    /// Starts from the sites to probe.
    pub fn on(sites: &[Site]) -> Self {
        let ids: Vec<_> = sites.iter().map(|site| site.id).collect();
        Self {
            request: wit::probes::Request::new(&ids),
            sites: sites.to_vec(),
        }
    }

    /// Starts from every site at a place.
    pub fn at(place: &str) -> Result<Self> {
        Ok(Self::on(&crate::Query::new(place).sites()?))
    }

    /// Reads `[NAME=]EXPR[:TYPE]` at each hit, as the field `NAME`, or else the last name in `EXPR`.
    /// With a `?` at its end, a value that the target lacks is null rather than an error.
    pub fn read(self, value: &str) -> Self {
        self.request.read(value);
        self
    }

    /// Reads each of these values.
    pub fn read_all(self, values: &[impl AsRef<str>]) -> Self {
        values
            .iter()
            .fold(self, |probe, value| probe.read(value.as_ref()))
    }

    /// Keeps the events for which a condition on fields holds, such as
    /// `count > 512 && $comm ~ "ssh*"`. May be repeated; all must hold.
    pub fn filter(self, condition: &str) -> Self {
        self.request.filter(condition);
        self
    }

    /// Gives one event for each call, when it returns, with the values from its entry and `$retval`.
    pub fn paired(self) -> Self {
        self.request.pair();
        self
    }

    /// Where a value of a paired call is null, takes the field of that name from the first hit
    /// that `inner` had in the same thread during the call. Filters see the result.
    pub fn fill_from(self, inner: &Standby) -> Self {
        self.request.fill_from(inner.id);
        self
    }

    /// Keeps the events for [`fill_from`](Self::fill_from) alone.
    pub fn stand_by(self) -> Result<Standby> {
        Ok(Standby {
            id: self.request.stand_by()?,
        })
    }

    /// Hands every event to [`Recipe::events`](crate::Recipe::events).
    pub fn stream(self) -> Result<Stream> {
        Ok(Stream {
            id: self.request.stream()?,
        })
    }

    /// Counts the events by these fields. No event enters the recipe, which makes it much cheaper
    /// than a stream.
    pub fn count_by(self, keys: &[impl AsRef<str>]) -> Result<Tally> {
        self.tally(keys, None)
    }

    /// Counts the events by `keys`, and keeps the sum, range and distribution of `field`.
    pub fn measure_by(self, field: &str, keys: &[impl AsRef<str>]) -> Result<Tally> {
        self.tally(keys, Some(field))
    }

    fn tally(self, keys: &[impl AsRef<str>], measure: Option<&str>) -> Result<Tally> {
        let keys: Vec<_> = keys.iter().map(|key| key.as_ref().to_owned()).collect();
        let id = self.request.tally(&keys, measure)?;
        // Collecting would link in a sort, which is a sixth of a small recipe.
        let mut sites = BTreeMap::new();
        sites.extend(self.sites.into_iter().map(|site| (site.id, site)));
        Ok(Tally { id, sites })
    }
}

/// A probe whose events only fill those of others. Dropping this handle leaves it armed.
pub struct Standby {
    id: u32,
}

impl Standby {
    /// Disarms the probe, and returns its sites to the budget.
    pub fn remove(self) -> Result {
        Ok(wit::probes::remove(self.id)?)
    }
}

/// A probe whose events come to the recipe. Dropping this handle leaves it armed.
pub struct Stream {
    id: u32,
}

impl Stream {
    /// What the field `$probe` holds in this probe's events.
    pub fn id(&self) -> i64 {
        self.id.into()
    }

    /// Reads the oldest calls of a paired probe that were still running at the end, oldest first.
    /// Only [`Recipe::finish`](crate::Recipe::finish) may call it.
    pub fn unfinished<T>(&self, read: impl FnOnce(&Events) -> Result<T>) -> Result<T> {
        read(&Events(&wit::probes::unfinished(self.id)?))
    }

    /// Disarms the probe, and returns its sites to the budget.
    pub fn remove(self) -> Result {
        Ok(wit::probes::remove(self.id)?)
    }
}

/// A probe whose events the host counts. Dropping this handle leaves it armed.
pub struct Tally {
    id: u32,
    sites: BTreeMap<u32, Site>,
}

impl Tally {
    /// The groups so far, the largest count first.
    pub fn groups(&self) -> Result<Vec<Group>> {
        Ok(wit::probes::groups(self.id)?)
    }

    /// The groups so far, after which the tally starts again from nothing.
    pub fn take_groups(&self) -> Result<Vec<Group>> {
        Ok(wit::probes::take_groups(self.id)?)
    }

    /// As [`Stream::unfinished`].
    pub fn unfinished<T>(&self, read: impl FnOnce(&Events) -> Result<T>) -> Result<T> {
        read(&Events(&wit::probes::unfinished(self.id)?))
    }

    /// The site that a `$site` key stands for.
    pub fn site(&self, key: &Value) -> Result<&Site> {
        key.number()
            .and_then(|id| self.sites.get(&id.try_into().ok()?))
            .ok_or_else(|| Error::other("this key of the tally is not `$site`"))
    }

    /// Disarms the probe, and returns its sites to the budget. The groups stay readable.
    pub fn remove(&self) -> Result {
        Ok(wit::probes::remove(self.id)?)
    }
}

/// Events in time order, read a field at a time. Every column has an item for each event.
pub struct Events<'a>(pub(crate) &'a wit::probes::Batch);

impl Events<'_> {
    /// How many events there are.
    pub fn count(&self) -> usize {
        self.0.size() as usize
    }

    /// A field as integers, with an unsigned one's bits unchanged. Null and strings give 0.
    pub fn numbers(&self, field: &str) -> Result<Vec<i64>> {
        Ok(self.0.numbers(field)?)
    }

    /// A field as the operator would see it. Null gives the empty string.
    pub fn texts(&self, field: &str) -> Result<Vec<String>> {
        Ok(self.0.texts(field)?)
    }

    /// A field with its type, and null where it could not be read.
    pub fn values(&self, field: &str) -> Result<Vec<Value>> {
        Ok(self.0.values(field)?)
    }

    /// Shows the operator every event, with its values.
    pub fn print(&self) {
        self.0.print(None);
    }

    /// Shows the operator the events at these positions.
    pub fn print_only(&self, positions: impl IntoIterator<Item = usize>) {
        let positions: Vec<_> = positions.into_iter().map(|at| at as u32).collect();
        self.0.print(Some(&positions));
    }
}
