//! The ways to write the name of a program's function.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

/// A short symbol can stand for a name of any length. A longer one stays mangled.
const MAX_LENGTH: usize = 8 << 10;

/// A symbol's name, taken apart: `f`, `.isra.0` and `@@V2`.
pub(crate) struct Parts<'a> {
    pub stem: &'a str,
    pub suffix: &'a str,
    pub version: &'a str,
}

impl<'a> Parts<'a> {
    /// Go's names and Rust's older ones have dots of their own, so only a known suffix counts.
    pub fn of(symbol: &'a str) -> Self {
        let (name, version) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
        let is_suffix = |at: &usize| {
            let mut words = name[at + 1..].split('.');
            let (word, next) = (words.next().unwrap_or(""), words.next());
            matches!(word, "cold" | "localalias" | "argprom" | "argelim")
                || next.is_some_and(|next| next.starts_with(|c: char| c.is_ascii_digit()))
                    && matches!(
                        word,
                        "isra"
                            | "part"
                            | "constprop"
                            | "lto_priv"
                            | "llvm"
                            | "__uniq"
                            | "specialized"
                    )
                || is_mangled(name) && !word.is_empty() && word.bytes().all(|c| c.is_ascii_digit())
        };
        let mut dots = name.match_indices('.').map(|(at, _)| at);
        let (stem, suffix) = name.split_at(dots.find(is_suffix).unwrap_or(name.len()));
        Self {
            stem,
            suffix,
            version,
        }
    }

    /// Whether it is a version that only programs which were linked against an older library call.
    pub fn is_old_version(&self) -> bool {
        !self.version.is_empty() && !self.version.starts_with("@@")
    }
}

pub(crate) fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_RN") || name.starts_with("_RI")
}

/// The name in the source, with its namespaces and template arguments: `ns::max<int>`.
pub(crate) fn plain(stem: &str) -> String {
    let name = rust(stem).or_else(|| {
        let name = cpp(stem, DemangleOptions::new().no_params())?;
        // This one goes on to call the destructor proper, which must count once.
        let deletes = stem.ends_with("D0Ev") && name.contains('~');
        Some(name + if deletes { "{deleting}" } else { "" })
    });
    name.unwrap_or_else(|| stem.to_owned())
}

/// A C++ name with its parameters: `A::f(int) const`, then `A::f(int)` if that differs.
pub(crate) fn signatures(stem: &str) -> Vec<String> {
    let full = cpp(stem, DemangleOptions::new()).filter(|_| !stem.ends_with("D0Ev"));
    let Some((end, full)) = full.and_then(|full| Some((full.rfind(')')? + 1, full))) else {
        return Vec::new();
    };
    let mut found = vec![full.clone(), full[..end].to_owned()];
    found.dedup();
    found
}

/// Every way to write a stem, the plain one first.
pub(crate) fn spellings(stem: &str) -> Vec<String> {
    let mut found = vec![plain(stem)];
    if is_mangled(stem) {
        found.push(without_arguments(&found[0]));
        found.extend(signatures(stem));
        found.push(stem.to_owned());
        found.dedup();
    }
    found
}

fn rust(stem: &str) -> Option<String> {
    let name = rustc_demangle::try_demangle(Some(stem).filter(|stem| is_mangled(stem))?).ok()?;
    let mut text = Bounded::default();
    write!(text, "{name:#}").ok()?;
    // The newer mangling has `<Type>::f` where the older one, and the source, have `Type::f`.
    let inherent = text.0.strip_prefix('<').and_then(|rest| {
        let (owner, method) = rest.split_at(closing(rest)?);
        let is_path = owner.starts_with(char::is_alphabetic);
        (is_path && !without_arguments(owner).contains(' '))
            .then(|| format!("{owner}{}", &method[1..]))
    });
    Some(inherent.unwrap_or(text.0))
}

fn cpp(stem: &str, options: DemangleOptions) -> Option<String> {
    let symbol = cpp_demangle::Symbol::new(stem.strip_prefix("_Z").and(Some(stem))?).ok()?;
    let mut text = Bounded::default();
    symbol
        .structured_demangle(&mut text, &options.no_return_type())
        .ok()?;
    let text = text.0.replace("(anonymous namespace)::", "");
    Some(text.replace("[abi:cxx11]", ""))
}

/// Where the `>` is that closes a `<` just before the text.
fn closing(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.char_indices().find_map(|(at, c)| {
        match c {
            '<' => depth += 1,
            '>' if !text[..at].ends_with('-') => depth -= 1,
            _ => {}
        }
        (depth == 0).then_some(at)
    })
}

/// `Stack<int>::push` as `Stack::push`, and `largest::<i32>` as `largest`.
pub(crate) fn without_arguments(name: &str) -> String {
    let (mut bare, mut rest) = (String::new(), name);
    while let Some((before, after)) = rest.split_once('<') {
        bare.push_str(before);
        let is_operator =
            bare.ends_with("operator") || bare.ends_with("operator<") && before.is_empty();
        match closing(after).filter(|_| !bare.is_empty() && !is_operator) {
            Some(end) => {
                bare.truncate(bare.trim_end_matches([':', ' ']).len());
                rest = &after[end + 1..];
            }
            None => {
                bare.push('<');
                rest = after;
            }
        }
    }
    bare + rest
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_LENGTH {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_symbol_is_spelt_as_its_source_has_it() {
        for (stem, expected) in [
            ("main.work", &["main.work"][..]),
            (
                "_ZNK2ns1A1fEi",
                &["ns::A::f", "ns::A::f(int) const", "ns::A::f(int)"],
            ),
            ("_Z3maxIiET_S0_", &["max<int>", "max", "max<int>(int)"]),
            ("_ZN1AlsEi", &["A::operator<<", "A::operator<<(int)"]),
            ("_ZN12_GLOBAL__N_11fB5cxx11Ev", &["f", "f()"]),
            ("_ZN1AD0Ev", &["A::~A{deleting}"]),
            ("_ZN3app4work17h0123456789abcdefE", &["app::work"]),
            ("_RNvMCs1_3appNtB2_5Stack4push", &["app::Stack::push"]),
            ("_RINvCs1_3app3maxlE", &["app::max::<i32>", "app::max"]),
        ] {
            let mut found = spellings(stem);
            found.retain(|name| !is_mangled(name));
            assert_eq!(found, expected, "{stem}");
        }
    }

    #[test]
    fn only_a_compilers_suffix_is_taken_off() {
        for (symbol, stem, suffix, version) in [
            ("f.isra.0.cold", "f", ".isra.0.cold", ""),
            ("f@@GLIBC_2.2.5", "f", "", "@@GLIBC_2.2.5"),
            ("main.part", "main.part", "", ""),
            ("_ZN4a..b1fE.llvm.12", "_ZN4a..b1fE", ".llvm.12", ""),
        ] {
            let parts = Parts::of(symbol);
            assert_eq!(
                (parts.stem, parts.suffix, parts.version),
                (stem, suffix, version)
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn no_symbol_makes_the_spelling_panic(symbol in "(_Z|_ZN|_RN|_RI)?([NIEvC1é<>.@-]|S_|1a|lt|4\\$LT\\$|operator|::){0,14}") {
            let _ = (spellings(Parts::of(&symbol).stem), without_arguments(&symbol));
        }
    }
}
