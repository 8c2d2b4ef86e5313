//! JSON Lines.

use std::io::{self, Write};

use probebox_engine::{Cell, Event, Planned, RunInfo, SiteInfo, Summary};
use probebox_output::{Histogram, Table, Value, buckets};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, Value as Json, json};

use super::console::Results;
use super::escape::is_hazard;
use super::event::LastOrigin;
use super::histogram::{percentiles, total};

/// Also escapes the characters that JSON allows and a terminal would act on.
struct TerminalSafe;

impl serde_json::ser::Formatter for TerminalSafe {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.bytes().all(|byte| byte < 0x7f) {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|c| match is_hazard(c) {
            true => (c.encode_utf16(&mut [0; 2]).iter())
                .try_for_each(|unit| write!(out, "\\u{unit:04x}")),
            false => write!(out, "{c}"),
        })
    }
}

pub fn write(out: &mut Results, object: &impl Serialize) -> io::Result<()> {
    append(&mut out.buffer, object)?;
    out.end_line()
}

pub fn write_all(out: &mut Results, mut objects: impl Iterator<Item: Serialize>) -> io::Result<()> {
    objects.try_for_each(|object| write(out, &object))
}

pub fn write_rows(out: &mut Results, table: &Table, rows: &[Vec<Value>]) -> io::Result<()> {
    write_all(out, rows.iter().map(|row| Direct((table, &row[..]))))
}

fn append(bytes: &mut Vec<u8>, value: &impl Serialize) -> io::Result<()> {
    let mut serializer = serde_json::Serializer::with_formatter(bytes, TerminalSafe);
    Ok(value.serialize(&mut serializer)?)
}

#[derive(Default)]
pub struct EventWriter {
    last: LastOrigin,
    /// What stands between the last event's time and its values.
    middle: Vec<u8>,
}

impl EventWriter {
    pub fn write(&mut self, out: &mut Results, event: &Event<'_>) -> io::Result<()> {
        if self.last.changes(event) {
            self.middle.clear();
            self.field("cpu", &event.cpu)?;
            self.field("pid", &event.pid)?;
            self.field("tid", &event.tid)?;
            self.field("comm", &event.comm)?;
            self.field("function", &event.function)?;
            self.field("return", &event.returns)?;
            self.middle.extend(br#","values":"#);
        }
        out.buffer.extend(br#"{"type":"event","time_ns":"#);
        append(&mut out.buffer, &event.time_ns)?;
        out.buffer.extend(&self.middle);
        let values = || event.values().map(|(name, cell)| (name, Direct(cell)));
        append(&mut out.buffer, &Pairs(values))?;
        out.buffer.push(b'}');
        out.end_line()
    }

    fn field(&mut self, name: &str, value: &impl Serialize) -> io::Result<()> {
        for part in [",\"", name, "\":"] {
            self.middle.extend(part.as_bytes());
        }
        append(&mut self.middle, value)
    }
}

/// An object with further fields.
pub fn with(mut object: Json, more: Json) -> Json {
    if let (Json::Object(object), Json::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}

pub fn run(run: &RunInfo) -> Json {
    with(json!({ "type": "run" }), json!(run))
}

pub fn site(site: &SiteInfo) -> Json {
    json!({
        "type": "site",
        "function": site.function,
        "symbol": site.symbol,
        "offset": site.offset,
        "module": site.module,
        "section": site.section,
        "address": site.address.map(|address| format!("{address:#x}")),
        "kind": site.kind,
        "return": site.returns,
        "file": site.source.as_ref().map(|source| &source.0),
        "line": site.source.as_ref().map(|source| source.1),
    })
}

pub fn planned(info: &SiteInfo, planned: &Planned) -> Json {
    let (mut fetch, mut unavailable) = (Map::new(), Map::new());
    for (name, text) in &planned.fetch {
        fetch.insert(name.clone(), json!(text.as_ref().ok()));
        if let Err(why) = text {
            unavailable.insert(name.clone(), json!(why));
        }
    }
    let more = json!({
        "mechanism": planned.mechanism,
        "definition": planned.definition,
        "fetch": fetch,
        "unavailable": unavailable,
    });
    with(site(info), more)
}

pub fn skip(info: &SiteInfo, reason: &str, detail: &str) -> Json {
    let more = json!({ "type": "skip", "reason": reason, "detail": detail });
    with(site(info), more)
}

pub fn table(table: &Table) -> Json {
    with(json!({ "type": "table" }), json!(table))
}

pub fn histogram(histogram: &Histogram) -> Json {
    let buckets = histogram.buckets.iter().map(|bucket| {
        json!({ "low": bucket.low, "high": buckets::high(bucket.low), "count": bucket.count })
    });
    let object = json!({
        "type": "histogram",
        "name": histogram.name,
        "key": histogram.key,
        "unit": histogram.unit,
        "buckets": buckets.collect::<Vec<_>>(),
        "count": total(&histogram.buckets),
    });
    with(object, percentiles(&histogram.buckets).collect())
}

pub fn summary(summary: &Summary) -> Json {
    let hottest = summary.hottest.iter();
    let hottest = hottest.map(|(function, hits)| json!({ "function": function, "hits": hits }));
    let mut object = with(json!({ "type": "summary" }), json!(summary));
    object["hottest"] = hottest.collect();
    object
}

/// Serialises values and rows in place, since they are too many to build a tree for each.
pub struct Direct<T>(pub T);

/// An object from the pairs that a function yields.
struct Pairs<F>(F);

impl<K: Serialize, V: Serialize, I: Iterator<Item = (K, V)>, F: Fn() -> I> Serialize for Pairs<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0())
    }
}

impl Serialize for Direct<(&Table, &[Value])> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (table, row) = self.0;
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("type", "row")?;
        object.serialize_entry("table", &table.name)?;
        let names = || table.columns.iter().map(|column| &column.name);
        object.serialize_entry("values", &Pairs(|| names().zip(row.iter().map(Direct))))?;
        object.end()
    }
}

impl Serialize for Direct<Cell<'_>> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Cell::Null => serializer.serialize_none(),
            Cell::Bool(value) => serializer.serialize_bool(value),
            Cell::Signed(number) => serializer.serialize_i64(number),
            Cell::Unsigned(number) => serializer.serialize_u64(number),
            Cell::Hex(number) => serializer.collect_str(&format_args!("{number:#x}")),
            Cell::Text(text) | Cell::Name(text) => serializer.serialize_str(text),
            Cell::Stack(frames) => serializer.collect_seq(frames.lines()),
        }
    }
}

impl Serialize for Direct<&Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let cell = match *self.0 {
            Value::Real(number) => return serializer.serialize_f64(number),
            Value::Null => Cell::Null,
            Value::Boolean(value) => Cell::Bool(value),
            Value::Signed(number) => Cell::Signed(number),
            Value::Unsigned(number) => Cell::Unsigned(number),
            Value::Hex(number) => Cell::Hex(number),
            Value::Text(ref text) => Cell::Text(text),
        };
        Direct(cell).serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_exactly_and_cannot_act_on_a_terminal() {
        let text = "a\x1b\x7f\u{9b}\u{202e}\u{e0041}é\"\n";
        let mut out = Results::new();
        write(&mut out, &text).unwrap();
        let line = String::from_utf8(out.buffer).unwrap();
        assert!(!line.trim_end().contains(is_hazard));
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), text);
    }
}
