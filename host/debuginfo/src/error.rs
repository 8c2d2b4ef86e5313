//! The errors that callers tell apart from faults in files, and spelling suggestions.

use std::fmt;

/// A function, module, file, type or variable does not exist.
#[derive(Debug)]
pub struct NotFound(pub String);

/// A place or a value is badly written, or does not fit its type.
#[derive(Debug)]
pub struct Invalid(pub String);

impl fmt::Display for NotFound {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NotFound {}
impl std::error::Error for Invalid {}

/// A help line that offers the candidate closest to `wanted`, if one is close enough.
pub(crate) fn did_you_mean<'a>(
    wanted: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let limit = (wanted.len() / 3).clamp(1, 3);
    let (_, closest) = candidates
        .into_iter()
        .filter(|name| *name != wanted && name.len().abs_diff(wanted.len()) <= limit)
        .map(|name| (strsim::osa_distance(wanted, name), name))
        .filter(|(distance, _)| *distance <= limit)
        .min()?;
    Some(format!("\nhelp: did you mean `{closest}`?"))
}

/// Reasons, as clauses to end a sentence with.
pub(crate) fn clauses<'a>(reasons: impl IntoIterator<Item = &'a String>) -> String {
    reasons.into_iter().map(|why| format!("; {why}")).collect()
}
