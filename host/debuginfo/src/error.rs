//! Pieces of error messages.

use std::fmt::Display;

use probebox_diagnostic::Diagnostic;

/// Advice that offers the candidate closest to `wanted`, if one is close enough.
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
    Some(format!("did you mean `{closest}`?"))
}

/// The same error, with its subject before its message.
pub(crate) fn about(subject: impl Display, mut error: Diagnostic) -> anyhow::Error {
    error.message = format!("{subject}: {}", error.message);
    error.into()
}

/// Reasons, as clauses to end a sentence with.
pub(crate) fn clauses<'a>(reasons: impl IntoIterator<Item = &'a String>) -> String {
    reasons.into_iter().map(|why| format!("; {why}")).collect()
}
