//! Checks that filters and measures suit the types of their fields, and do no sums on tokens.

use anyhow::{Context, Result, bail};
use probebox_debuginfo::{AddressRisk, FetchType, ValueFormat};
use probebox_diagnostic::invalid;
use probebox_policy::{Grants, Need};

use crate::event::attachment::Selector;
use crate::event::errno;
use crate::filter::{Comparison, Constant, Op};
use crate::request::check::{Checked, CheckedRead, FieldOrigin};
use crate::request::spec::ParsedRequest;

pub(crate) fn check(spec: &ParsedRequest, sites: &[Checked], grants: &Grants) -> Result<()> {
    if let Some(condition) = &spec.condition {
        for comparison in condition.root.comparisons() {
            let name = &condition.fields[comparison.field];
            let Constant::Int(number) = comparison.literal else {
                check_text(name, comparison, sites)?;
                continue;
            };
            // A token is equal to no constant, so only a test for null or an error means anything.
            let harmless =
                matches!(comparison.op, Op::Eq | Op::Ne) && (number as i64) >= -errno::MAX;
            check_number(name, sites, (!harmless).then_some(grants))?;
        }
    }
    match spec
        .request
        .tally
        .as_ref()
        .and_then(|tally| tally.measure.as_ref())
    {
        Some(measure) => check_number(measure, sites, Some(grants)),
        None => Ok(()),
    }
}

/// Whether `fits` holds at some site. A value that no site can read fits anything.
fn fits_somewhere(name: &str, sites: &[Checked], fits: impl Fn(&FieldOrigin) -> bool) -> bool {
    let origins = sites.iter().filter_map(|checked| checked.origin(name));
    let mut readable = origins
        .filter(|origin| !matches!(origin, FieldOrigin::Missing(_)))
        .peekable();
    readable.peek().is_none() || readable.any(fits)
}

fn is_text(selector: Selector) -> bool {
    matches!(
        selector,
        Selector::Comm | Selector::Function | Selector::Module
    )
}

/// With `grants`, the use is one that a token does not allow.
fn check_number(name: &str, sites: &[Checked], grants: Option<&Grants>) -> Result<()> {
    let is_number = |origin: &FieldOrigin| match origin {
        FieldOrigin::Fetch(fetch) => {
            fetch.item.is_some()
                || matches!(
                    fetch.access.shape,
                    FetchType::Scalar { .. } | FetchType::Bits { .. }
                )
        }
        other => matches!(other, FieldOrigin::Duration | FieldOrigin::Depth),
    };
    if !Selector::common(name).map_or_else(
        || fits_somewhere(name, sites, is_number),
        |common| !is_text(common),
    ) {
        bail!(invalid(format!("`{name}` is not a number")).help("compare it with quoted text"));
    }
    let is_token = |checked: &Checked| {
        matches!(
            checked.origin(name),
            Some(FieldOrigin::Fetch(CheckedRead {
                risk: AddressRisk::Pointer | AddressRisk::Part,
                ..
            }))
        )
    };
    if let Some(grants) = grants.filter(|_| sites.iter().any(is_token)) {
        let why = || {
            format!(
                "`{name}` is masked, and can only be a key or be compared with null or an error"
            )
        };
        grants.check(Need::Addresses).with_context(why)?;
    }
    Ok(())
}

fn check_text(name: &str, comparison: &Comparison, sites: &[Checked]) -> Result<()> {
    let wanted = match &comparison.literal {
        Constant::Text(text) => Some(text),
        _ => None,
    };
    let may_be = |origin: &FieldOrigin| match origin {
        FieldOrigin::Fetch(fetch) => match &fetch.format {
            _ if fetch.item.is_none() && matches!(fetch.access.shape, FetchType::Array { .. }) => {
                true
            }
            ValueFormat::Enum(cases) => cases.iter().any(|(_, case)| match &comparison.literal {
                Constant::Glob(glob) => glob.matches(case),
                _ => wanted == Some(case),
            }),
            ValueFormat::Errno => wanted.is_none_or(|text| errno::is_name(text)),
            ValueFormat::Text
            | ValueFormat::Char
            | ValueFormat::Symbol
            | ValueFormat::Ipv4
            | ValueFormat::Ipv6 => true,
            ValueFormat::Decimal
            | ValueFormat::Hex
            | ValueFormat::Pointer
            | ValueFormat::Bool
            | ValueFormat::BigEndian => false,
        },
        other => matches!(other, FieldOrigin::Comm | FieldOrigin::Callers),
    };
    if Selector::common(name).map_or_else(|| fits_somewhere(name, sites, may_be), is_text) {
        return Ok(());
    }
    let cases = sites
        .iter()
        .find_map(|checked| match checked.origin(name)? {
            FieldOrigin::Fetch(CheckedRead {
                format: ValueFormat::Enum(cases),
                ..
            }) => Some(cases),
            _ => None,
        });
    if let Some(cases) = cases {
        let text = match &comparison.literal {
            Constant::Glob(glob) => glob.to_string(),
            _ => wanted.cloned().unwrap_or_default(),
        };
        // Cases share a prefix, which people and reports leave off.
        let names = || cases.iter().map(|(_, case)| case);
        let example = names()
            .find(|case| case.contains(text.trim_matches('*')))
            .or(names().next());
        let help = example.map(|case| format!("give a whole name, such as `{case}`"));
        bail!(invalid(format!("`{name}` can never be `{text}`")).helps(help));
    }
    let as_text = format!("if it points at text, write `{name}:string`");
    bail!(match wanted {
        Some(text) => invalid(format!("`{name}` can never be `{text}`")).help(format!(
            "compare it with a number, or a name that its type has; {as_text}"
        )),
        None => invalid(format!("`{name}` is a number, which `~` cannot match")).help(as_text),
    })
}
