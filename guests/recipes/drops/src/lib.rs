use std::cell::Cell;

use common::{Counts, counts_table};
use probebox::{Group, Probe, Recipe, Result, Row, Value, note, row};

probebox::recipe!(
    start,
    "../../common/counts.toml",
    "../../common/filter.toml"
);

fn start() -> Result<impl Recipe> {
    let drops =
        Probe::at("tracepoint:skb:kfree_skb")?.read_all(&["place=location:symbol", "reason?"]);
    let tally = common::filtered(drops)?.count_by(&["reason", "place", "protocol"])?;
    let table = counts_table("drops")?
        .key("reason")
        .key("place")
        .key("protocol");
    let is_explained = Cell::new(false);
    Counts::new(table.sum("count"), tally, move |_, groups| {
        if groups.iter().any(|group| group.key[0] == Value::Null) && !is_explained.replace(true) {
            note("this kernel gives no reasons for drops: those came with Linux 5.17");
        }
        Ok(groups.iter().map(row).collect())
    })
}

fn row(Group { key, count, .. }: &Group) -> Row {
    let reason = match key[0].text() {
        Some(name) => name.trim_start_matches("SKB_DROP_REASON_").into(),
        None => key[0].clone(),
    };
    let protocol = match key[2].number() {
        None | Some(0) => Value::Null,
        Some(0x0800) => "IPv4".into(),
        Some(0x0806) => "ARP".into(),
        Some(0x86dd) => "IPv6".into(),
        Some(ether_type) => Value::Hex(ether_type.cast_unsigned()),
    };
    row![reason, &key[1], protocol, *count]
}
