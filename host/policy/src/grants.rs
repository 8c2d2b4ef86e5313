//! What one run may do: its manifest, and the operator's grants, and the policies' ceilings.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use probebox_diagnostic::{Diagnostic, refused};
use probebox_glob::Glob;

use crate::file::PolicyFile;
use crate::hazards::hazard;
use crate::places::{ExactPlace, SiteNames, spell_path, summarise};
use crate::{Capability, Need, flags};

/// Answers each question of a run. Patterns are matched against resolved names, never each other.
#[derive(Debug)]
pub struct Grants {
    /// Who is asking, for messages.
    pub(crate) subject: String,
    pub(crate) needs: Vec<Capability>,
    pub(crate) declared: Vec<Capability>,
    pub(crate) granted: Vec<Capability>,
    pub(crate) rules: Vec<PolicyFile>,
    /// In a plan: what passed only because the manifest is taken as granted.
    pub(crate) assumed: Option<Mutex<Assumed>>,
}

#[derive(Debug, Default)]
pub(crate) struct Assumed {
    sites: BTreeSet<ExactPlace>,
    /// The paths of those that were looked into.
    programs: BTreeSet<String>,
    others: Vec<Capability>,
}

/// What becomes of a site that does not end the run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SiteVerdict {
    /// The manifest, the ceilings and the grants all cover it.
    Allowed,
    /// A deny pattern matched: the site is skipped, for this reason, and the run goes on.
    Denied(String),
}

/// Which of the three parties said no.
enum Lack<'a> {
    Manifest,
    Ceiling(&'a str),
    Grant,
}

impl Grants {
    /// Adds what the operator said yes to.
    pub fn allow(&mut self, capabilities: Vec<Capability>) {
        self.granted.extend(capabilities);
    }

    /// For a plan: passes what the manifest declares, and notes it for [`Self::missing`].
    pub fn assume_manifest(&mut self) {
        self.assumed = Some(Mutex::default());
    }

    /// Refuses a recipe that needs a kind of capability that it cannot have or was not given.
    pub fn admit(&self) -> Result<(), Diagnostic> {
        self.admit_under_ceiling()?;
        let missing = self.missing();
        if missing.is_empty() || self.assumed.is_some() {
            return Ok(());
        }
        let names: Vec<_> = missing.iter().map(Capability::to_string).collect();
        let (subject, names) = (&self.subject, names.join(", "));
        let what = format!("{subject} needs grants that it was not given: {names}");
        Err(refused(what).help(format!("to grant them, add {}", flags(&missing))))
    }

    /// The part of [`Self::admit`] that no flag or prompt can change.
    pub fn admit_under_ceiling(&self) -> Result<(), Diagnostic> {
        for need in &self.needs {
            let what = need.to_string();
            if let Some(Lack::Ceiling(origin)) = self.lack(|c| c.may_allow(need)) {
                return Err(self.refuse(&what, Lack::Ceiling(origin)));
            }
            self.not_denied(need)?;
        }
        Ok(())
    }

    /// The grants that a run would need beyond those it has: the narrowest for what a plan has
    /// checked so far, and the manifest's own for any other kind that it needs.
    pub fn missing(&self) -> Vec<Capability> {
        let mut missing = Vec::new();
        if let Some(assumed) = self.assumed() {
            missing.extend(summarise(&assumed.sites).into_iter().map(Capability::Probe));
            let is_unprobed = |path: &&String| !assumed.sites.iter().any(|site| site.is_in(path));
            let unprobed = assumed.programs.iter().filter(is_unprobed);
            missing.extend(unprobed.filter_map(|path| whole_program(path).parse().ok()));
            missing.extend(assumed.others.iter().cloned());
        }
        let had: Vec<_> = self.granted.iter().chain(&missing).cloned().collect();
        let lacking = |need: &&Capability| !had.iter().any(|c| c.may_allow(need));
        missing.extend(self.needs.iter().filter(lacking).cloned());
        missing
    }

    /// Judges a resolved site. One outside the grants ends the run.
    pub fn site(&self, site: &SiteNames<'_>) -> Result<SiteVerdict, Diagnostic> {
        if let Some(why) = hazard(site) {
            return Ok(SiteVerdict::Denied(why));
        }
        for PolicyFile { deny, origin, .. } in &self.rules {
            let hit = |c: &&_| matches!(c, Capability::Probe(p) if p.denies(site));
            if let Some(denied) = deny.iter().find(hit) {
                return Ok(SiteVerdict::Denied(format!("{origin} denies {denied}")));
            }
        }
        let allows = |c: &_| matches!(c, Capability::Probe(p) if p.allows(site));
        match (self.lack(allows), self.assumed()) {
            (None, _) => {}
            (Some(Lack::Grant), Some(mut assumed)) => {
                assumed.sites.insert(site.exact());
            }
            (Some(lack), _) => return Err(self.refuse(&format!("probe={}", site.exact()), lack)),
        }
        Ok(SiteVerdict::Allowed)
    }

    /// Judges reading the symbols and types of the program at this resolved path.
    pub fn look_into(&self, path: &str) -> Result<(), Diagnostic> {
        fn functions<'c>(capability: &'c Capability, path: &str) -> Option<&'c Glob> {
            match capability {
                Capability::Probe(places) => places.in_program(path),
                _ => None,
            }
        }
        for rules in &self.rules {
            let is_whole = |c: &&Capability| functions(c, path).is_some_and(Glob::is_any);
            if let Some(denied) = rules.deny.iter().find(is_whole) {
                return Err(self.denied(&whole_program(path), rules, denied));
            }
        }
        match (self.lack(|c| functions(c, path).is_some()), self.assumed()) {
            (None, _) => {}
            (Some(Lack::Grant), Some(mut assumed)) => {
                assumed.programs.insert(path.to_owned());
            }
            (Some(lack), _) => return Err(self.refuse(&whole_program(path), lack)),
        }
        Ok(())
    }

    /// Judges something that a request cannot do without.
    pub fn check(&self, need: Need<'_>) -> Result<(), Diagnostic> {
        let wanted = need.capability();
        self.not_denied(&wanted)?;
        // `raw` stands in for a cast only where it is not itself denied.
        let raw_denied = self.not_denied(&Capability::Raw).is_err();
        let allows = |c: &Capability| c.includes(&wanted) && !(raw_denied && *c == Capability::Raw);
        // Without `addresses` a run masks them instead of failing, so a plan must not assume it.
        let assumable = wanted != Capability::Addresses || self.needs.contains(&wanted);
        match (self.lack(allows), self.assumed()) {
            (None, _) => {}
            (Some(Lack::Grant), Some(mut assumed)) if assumable => {
                if !assumed.others.contains(&wanted) {
                    assumed.others.push(wanted);
                }
            }
            (Some(lack), _) => return Err(self.refuse(&wanted.to_string(), lack)),
        }
        Ok(())
    }

    /// Judges something that needs no grant of its own, such as a field that shares bytes with a granted one.
    pub fn check_not_denied(&self, need: Need<'_>) -> Result<(), Diagnostic> {
        self.not_denied(&need.capability())
    }

    /// The most that the run can do, for its log line and its recording.
    pub fn list(&self) -> Vec<String> {
        let ceilings = self.rules.iter().filter_map(|rules| rules.ceiling.as_ref());
        let limits = [&self.declared].into_iter().chain(ceilings);
        let held = limits.fold(self.granted.clone(), |held, limit| narrow(&held, limit));
        let usable = held.iter().filter(|c| self.not_denied(c).is_ok());
        usable.map(Capability::to_string).collect()
    }

    fn assumed(&self) -> Option<MutexGuard<'_, Assumed>> {
        let assumed = self.assumed.as_ref()?;
        Some(assumed.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn lack(&self, allows: impl Fn(&Capability) -> bool) -> Option<Lack<'_>> {
        let lacks = |list: &Vec<Capability>| !list.iter().any(&allows);
        if lacks(&self.declared) {
            return Some(Lack::Manifest);
        }
        let mut rules = self.rules.iter();
        if let Some(rules) = rules.find(|rules| rules.ceiling.as_ref().is_some_and(lacks)) {
            return Some(Lack::Ceiling(&rules.origin));
        }
        lacks(&self.granted).then_some(Lack::Grant)
    }

    fn not_denied(&self, wanted: &Capability) -> Result<(), Diagnostic> {
        for rules in &self.rules {
            if let Some(denied) = rules.denial(wanted) {
                return Err(self.denied(&wanted.to_string(), rules, denied));
            }
        }
        Ok(())
    }

    fn denied(&self, wanted: &str, rules: &PolicyFile, denied: &Capability) -> Diagnostic {
        let (subject, origin) = (&self.subject, &rules.origin);
        let what = format!("{subject} needs {wanted}, and {origin} denies {denied}");
        refused(what).help(ASK_THE_KEEPER)
    }

    fn refuse(&self, wanted: &str, lack: Lack<'_>) -> Diagnostic {
        let which = |why: &str| refused(format!("{} needs {wanted}, which {why}", self.subject));
        match lack {
            Lack::Manifest => which("its manifest does not declare").help(
                "no flag grants more than a manifest declares; the recipe's author must add it",
            ),
            Lack::Ceiling(origin) => {
                which(&format!("is above the ceiling in {origin}")).help(ASK_THE_KEEPER)
            }
            Lack::Grant => which("was not granted").help(format!(
                "add {}; `probebox plan` lists all that a run needs",
                flags(wanted.parse().ok().as_slice())
            )),
        }
    }
}

const ASK_THE_KEEPER: &str = "no flag overrides a policy; ask whoever keeps it";

fn whole_program(path: &str) -> String {
    format!("probe={}:*", spell_path(path))
}

/// A list that covers what both lists allow. Where patterns only overlap, `held`'s stands.
fn narrow(held: &[Capability], limit: &[Capability]) -> Vec<Capability> {
    let mut narrowed = Vec::new();
    for capability in held {
        let related = limit
            .iter()
            .filter(|other| other.is_for_programs() == capability.is_for_programs())
            .filter(|other| other.may_allow(capability) || capability.may_allow(other));
        let related: Vec<_> = related.collect();
        let inside = related.iter().any(|other| other.includes(capability));
        let kept = if !inside && related.iter().all(|other| capability.includes(other)) {
            related
        } else {
            vec![capability]
        };
        for capability in kept {
            if !narrowed.contains(capability) {
                narrowed.push(capability.clone());
            }
        }
    }
    narrowed
}
