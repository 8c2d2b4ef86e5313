use common::{Counts, counts_table};
use probebox::{Group, Probe, Recipe, Result, Row, Value, row};

probebox::recipe!(
    start,
    "../../common/counts.toml",
    "../../common/filter.toml"
);

fn start() -> Result<impl Recipe> {
    let drops = Probe::at("tracepoint:skb:kfree_skb")?.read("place=location:symbol");
    let tally = common::filtered(drops)?.count_by(&["reason", "place", "protocol"])?;
    let table = counts_table("drops")?
        .key("reason")
        .key("place")
        .key("protocol");
    Counts::new(table.sum("count"), tally, |_, groups| {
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
