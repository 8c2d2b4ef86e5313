use common::Limit;
use probebox::{
    Error, ErrorKind, Events, Probe, Query, Recipe, Result, Site, Table, Value, note, parameter,
    row,
};

probebox::recipe!(start, "../../common/limit.toml");

const AF_INET6: i64 = 10;
const NF_DROP: i64 = 0;
const IPS_CONFIRMED: i64 = 8;

const NO_TYPES: &str = "this kernel has no BTF for its modules (CONFIG_DEBUG_INFO_BTF_MODULES, from \
                        Linux 5.11), so only `destroy` events can be shown";
const GET_TYPES: &str = "install the kernel's debug package for the others";

/// The parts of a `struct nf_conntrack_tuple`.
const FIELDS: [(&str, &str); 8] = [
    ("family", "src.l3num"),
    ("protocol", "dst.protonum"),
    ("source4", "src.u3.ip:ipv4"),
    ("source6", "src.u3.ip6:ipv6"),
    ("sport", "src.u.all:be"),
    ("target4", "dst.u3.ip:ipv4"),
    ("target6", "dst.u3.ip6:ipv6"),
    ("dport", "dst.u.all:be"),
];

struct Conntrack {
    /// The event that each probe gives.
    events: Vec<(i64, &'static str)>,
    limit: Limit,
    table: Table,
}

fn start() -> Result<Conntrack> {
    let wanted: Vec<String> = parameter("event")?;
    let port: Option<u16> = parameter("port")?;
    let is_wanted = |event: &&str| wanted.is_empty() || wanted.iter().any(|wanted| wanted == event);
    let mut events = Vec::new();
    for event in ["confirm", "destroy", "clash"]
        .into_iter()
        .filter(is_wanted)
    {
        match stream(probe(event)?, port) {
            Ok(id) => events.push((id, event)),
            Err(error) if error.kind == ErrorKind::NotFound && lacks_types()? => {
                if !is_wanted(&"destroy") {
                    return Err(Error::other(NO_TYPES).help(GET_TYPES));
                }
                note(&format!("{NO_TYPES}; {GET_TYPES}"));
                events = vec![(stream(freed()?, port)?, "destroy")];
                break;
            }
            Err(error) => return Err(error),
        }
    }
    let columns = [
        "time:ns",
        "event",
        "protocol",
        "source",
        "sport",
        "destination",
        "dport",
    ];
    let table = columns
        .into_iter()
        .fold(Table::new("connections"), Table::key);
    Ok(Conntrack {
        events,
        limit: Limit::from_parameter()?,
        table,
    })
}

fn stream(mut probe: Probe, port: Option<u16>) -> Result<i64> {
    if let Some(port) = port {
        let has_ports = PORTED.map(|(number, _)| format!("protocol == {number}"));
        probe = probe.filter(&has_ports.join(" || "));
        probe = probe.filter(&format!("sport == {port} || dport == {port}"));
    }
    Ok(probe.stream()?.id())
}

fn sites(function: &str) -> Result<Vec<Site>> {
    Query::new(&format!("nf_conntrack:{function}")).sites()
}

fn reading(sites: &[Site], tuple: &str) -> Probe {
    Probe::on(sites).read_all(&FIELDS.map(|(name, part)| format!("{name}={tuple}.{part}")))
}

fn probe(event: &str) -> Result<Probe> {
    const ORIGINAL: &str = "ct->tuplehash[0].tuple";
    Ok(match event {
        "confirm" => reading(&sites("__nf_conntrack_hash_insert")?, ORIGINAL),
        // Several callers may try to delete a connection, and only the one that succeeds gets here.
        "destroy" => {
            let unlink = Query::new("nf_conntrack:__nf_ct_delete_from_lists")
                .or_else("nf_conntrack:nf_ct_delete_from_lists");
            reading(&unlink.sites()?, ORIGINAL)
        }
        _ => reading(&sites("nf_ct_resolve_clash")?, "h->tuple")
            .paired()
            .read("verdict=$retval"),
    })
}

/// Whether nothing describes the module's functions, not even one that it exports.
fn lacks_types() -> Result<bool> {
    let exported = sites("nf_conntrack_free")?;
    Ok(exported.iter().all(|site| site.variables().is_err()))
}

/// The freeing of confirmed connections, which passes through the kernel itself, whose BTF has their type.
fn freed() -> Result<Probe> {
    const CONNECTION: &str = "((struct nf_conn *)nfct)";
    let sites = Query::new("vmlinux:nf_conntrack_destroy").sites()?;
    Ok(
        reading(&sites, &format!("{CONNECTION}->tuplehash[0].tuple"))
            .read(&format!("{CONNECTION}->status"))
            .filter(&format!("status & {IPS_CONFIRMED}")),
    )
}

/// The protocols whose tuples hold ports.
const PORTED: [(i64, &str); 5] = [
    (6, "tcp"),
    (17, "udp"),
    (33, "dccp"),
    (132, "sctp"),
    (136, "udplite"),
];
const PORTLESS: [(i64, &str); 3] = [(1, "icmp"), (47, "gre"), (58, "icmpv6")];

fn find(names: &[(i64, &'static str)], number: i64) -> Option<&'static str> {
    names
        .iter()
        .find(|(known, _)| *known == number)
        .map(|(_, name)| *name)
}

impl Recipe for Conntrack {
    fn events(&mut self, events: &Events) -> Result {
        let (times, probes) = (events.numbers("$time")?, events.numbers("$probe")?);
        let (families, protocols) = (events.numbers("family")?, events.numbers("protocol")?);
        let sources = [events.values("source4")?, events.values("source6")?];
        let targets = [events.values("target4")?, events.values("target6")?];
        let (sports, dports) = (events.numbers("sport")?, events.numbers("dport")?);
        let clashes = self.events.iter().any(|(_, event)| *event == "clash");
        let verdicts = if clashes {
            events.numbers("verdict")?
        } else {
            Vec::new()
        };

        let row = |at: usize| {
            let event = match find(&self.events, probes[at]) {
                Some("clash") if verdicts[at] == NF_DROP => Some("clash-drop"),
                event => event,
            };
            let ported = find(&PORTED, protocols[at]);
            let name = ported.or(find(&PORTLESS, protocols[at]));
            let protocol = name.map_or_else(|| protocols[at].to_string().into(), Value::from);
            let [sport, dport] = [sports[at], dports[at]].map(|port| ported.map(|_| port));
            let version = usize::from(families[at] == AF_INET6);
            row![
                times[at],
                event,
                protocol,
                &sources[version][at],
                sport,
                &targets[version][at],
                dport
            ]
        };
        let rows: Vec<_> = (0..self.limit.take(events.count())).map(row).collect();
        self.table.append(&rows);
        Ok(())
    }
}
