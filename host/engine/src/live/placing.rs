//! The probe that tells in which cgroup `clone3` places a child, as systemd and container runtimes have it do.

use probebox_debuginfo::{Query, Target};
use probebox_probe::Probe;

use crate::request::lower::internal;

/// `None` if the kernel's types are not at hand.
pub(crate) fn probe(kernel: &Target) -> Option<Probe> {
    let query = Query::new("vmlinux:cgroup_post_fork".parse().ok()?);
    let sites = kernel.sites(&query).ok()?.sites;
    let site = sites.iter().find(|site| site.placement.is_ok())?;
    let values = kernel.values(site, &"kargs->cgrp->kn->id".parse().ok()?);
    Some(internal(site, &values.ok()?.pop()?.access.ok()?))
}
