//! `merge`.

use anyhow::{Result, ensure};

use crate::render::escape::escaped;
use crate::render::quantity::counted;
use crate::render::{console, forbid_skips, merged};
use crate::{args, merge};

pub fn merge(args: &args::MergeArgs) -> Result<()> {
    console::waiting_for("merging");
    let hosts = merge::load(&args.files)?;
    let results = merge::combine(&hosts, args.per_host)?;
    console::print(|out| match args.format.json {
        true => merged::write_json(out, results, &hosts),
        false => merged::write_text(out, results, &hosts),
    })?;

    let left_out: u64 = hosts.iter().map(|host| host.left_out).sum();
    if left_out > 0 {
        console::warning(&format!(
            "left out {} of events and text: only tables and histograms merge",
            counted(left_out, "line")
        ));
    }
    let mut incomplete = 0;
    for host in &hosts {
        if let Some((word, detail)) = host.trouble() {
            console::warning(&format!("{}: {word}: {detail}", escaped(&host.name)));
            incomplete += 1;
        }
    }
    let all = counted(hosts.len() as u64, "host");
    console::status(&format!("{all}, {incomplete} incomplete"));
    if args.strict.strict {
        ensure!(
            incomplete == 0,
            "--strict: the results of {} are incomplete",
            counted(incomplete, "host")
        );
        let accounts = hosts.iter().filter_map(|host| host.account.as_ref());
        forbid_skips(accounts.fold(0, |sum, account| account.skipped.saturating_add(sum)))?;
    }
    Ok(())
}
