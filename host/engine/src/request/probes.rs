//! The kernel's probes of one run, and the attachments that each serves.

use std::collections::BTreeMap;

use cranelift_entity::{EntitySet, PrimaryMap};
use foldhash::HashMap;
use probebox_debuginfo::Site;
use probebox_probe::{Pairing, Probe, ProbeId, Sink};

use crate::ids::{AttachmentId, SiteId};
use crate::request::check::Checked;
use crate::request::lower::lower;
use crate::request::spec::ParsedRequest;

#[derive(Default)]
pub(crate) struct ProbeTable {
    pub uses: PrimaryMap<ProbeId, ProbeUse>,
    /// Those that have not been given to a back end yet.
    pub pending: BTreeMap<ProbeId, Probe>,
    checked: PrimaryMap<AttachmentId, Checked>,
    /// The entry and the return of the latest pair at each site.
    pairs: HashMap<SiteId, [ProbeId; 2]>,
    seconds: EntitySet<AttachmentId>,
}

/// What a probe is for.
pub(crate) struct ProbeUse {
    /// It was made for the first.
    pub attachments: Vec<AttachmentId>,
    pub pairing: Option<Pairing>,
    /// Where the reads that pair it begin.
    pub frame_read: usize,
    /// It is no site of the recipe's: the entry that a return needs in order to be understood.
    pub is_hidden: bool,
    pub is_armed: bool,
    /// How much of the back end's running total has been routed.
    pub counted: u64,
}

impl ProbeTable {
    /// Adds the router's next attachment. Requests for the same paired calls share their probes, so that
    /// each call costs once and counts once.
    pub fn add(
        &mut self,
        spec: &ParsedRequest,
        site: SiteId,
        checked: Checked,
        unwinds_through_returns: bool,
    ) {
        let probes = lower(
            spec,
            &checked,
            self.uses.next_key(),
            unwinds_through_returns,
        );
        let attachment = self.checked.push(checked);
        let is_like = |(id, new): (&ProbeId, &Probe)| {
            self.pending.get(id).is_some_and(|old| {
                let (id, pairing, sink) = (old.id, old.pairing, old.sink.clone());
                *old == Probe {
                    id,
                    pairing,
                    sink,
                    ..new.clone()
                }
            })
        };
        if let [entry, exit] = &probes[..] {
            match self.pairs.get(&site) {
                Some(pair) if pair.iter().zip(&probes).all(is_like) => {
                    pair.iter()
                        .for_each(|&id| self.uses[id].attachments.push(attachment));
                    self.pending
                        .entry(pair[1])
                        .and_modify(|it| it.sink = Sink::Stream);
                    self.seconds.insert(attachment);
                    return;
                }
                _ => self.pairs.insert(site, [entry.id, exit.id]),
            };
        }
        let checked = &self.checked[attachment];
        for probe in probes {
            self.uses.push(ProbeUse {
                attachments: vec![attachment],
                pairing: probe.pairing,
                frame_read: (probe.reads.len())
                    .saturating_sub(1 + usize::from(checked.file().is_some())),
                is_hidden: checked.exit().is_none() && probe.pairing == Some(Pairing::Entry),
                is_armed: false,
                counted: 0,
            });
            self.pending.insert(probe.id, probe);
        }
    }

    pub fn checked(&self, attachment: AttachmentId) -> &Checked {
        &self.checked[attachment]
    }

    /// The attachment that a probe was made for.
    pub fn first(&self, probe: ProbeId) -> AttachmentId {
        self.uses[probe].attachments[0]
    }

    /// Where a probe is, and whether that is the return of a paired call.
    pub fn site(&self, probe: &Probe) -> (&Site, bool) {
        let checked = self.checked(self.first(probe.id));
        let exit = checked.exit().filter(|_| probe.ends_call());
        (exit.unwrap_or(checked.site()), exit.is_some())
    }

    /// Whether an attachment sees the same calls as an earlier one, which accounts for them.
    pub fn is_second(&self, attachment: AttachmentId) -> bool {
        self.seconds.contains(attachment)
    }

    /// The probes all of whose attachments have gone. Those that are pending are dropped.
    pub fn abandon(&mut self, has_gone: impl Fn(AttachmentId, &Checked) -> bool) -> Vec<ProbeId> {
        let is_unused = |it: &ProbeUse| {
            it.attachments
                .iter()
                .all(|&id| has_gone(id, &self.checked[id]))
        };
        self.pending.retain(|&id, _| !is_unused(&self.uses[id]));
        let unused = self
            .uses
            .iter()
            .filter(|(_, it)| it.is_armed && is_unused(it));
        unused.map(|(id, _)| id).collect()
    }
}
