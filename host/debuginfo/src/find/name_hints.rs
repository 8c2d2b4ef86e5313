//! What can be told of a function from its exact name without demangling anything, which is slow.

use memchr::memmem::Finder;

use crate::demangle::without_arguments;

const OPERATOR: &str = "operator";
/// The mangling has short forms for these, within `std`.
const ABBREVIATED: [&str; 9] = [
    "allocator",
    "basic_string",
    "string",
    "basic_istream",
    "istream",
    "basic_ostream",
    "ostream",
    "basic_iostream",
    "iostream",
];
/// The same goes for `std` itself and for Rust's primitive types, none of which is this long.
const SHORTEST_SCOPE: usize = 6;

/// The default rules nothing out.
#[derive(Default)]
pub(super) struct NameHints {
    /// Its own name in the DWARF, or its symbol, starts with one of these. Empty if that is not known.
    pub own: Vec<String>,
    in_symbol: Vec<Finder<'static>>,
}

impl NameHints {
    /// `compact` has no spaces.
    pub fn of(compact: &str) -> Self {
        // What follows a parameter list is declared inside that function, or is one of the parameters.
        if compact.contains(")::") {
            return Self::default();
        }
        let name = without_arguments(compact.split(['(', '@', '.']).next().unwrap_or(""));
        let parts: Vec<&str> = name.split("::").collect();
        let is_literal = |part: &&str| {
            !part.is_empty()
                && part.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
                && !(parts[0] == "std" && ABBREVIATED.contains(part))
        };
        let last = parts[parts.len() - 1].trim_start_matches('~');
        let last = Some(last).filter(is_literal);
        // Past a bracket that is still open, the parts may be those of some argument.
        let plain = parts.iter().take_while(|part| !part.contains('<')).count();
        let operator = (parts.iter().take(plain + 1)).position(|part| part.starts_with(OPERATOR));
        let scopes = &parts[..operator.unwrap_or(plain.min(parts.len() - 1))];
        let scopes = (scopes.iter().copied())
            .filter(|scope| scope.len() >= SHORTEST_SCOPE && is_literal(scope));
        let in_symbol = last
            .filter(|_| operator.is_none())
            .into_iter()
            .chain(scopes);
        // `operatornew` may be an operator, and may be an ordinary name.
        let own = operator.and(Some(OPERATOR)).into_iter().chain(last);
        Self {
            own: own.map(str::to_owned).collect(),
            in_symbol: in_symbol.map(|it| Finder::new(it).into_owned()).collect(),
        }
    }

    pub fn may_be_in(&self, symbol: &str) -> bool {
        (self.in_symbol.iter()).all(|word| word.find(symbol.as_bytes()).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::demangle::spellings;

    #[test]
    fn no_spelling_rules_out_its_own_function() {
        for (symbol, own) in [
            ("_ZN6shapes6Circle4areaEv", "area"),
            ("_ZN6shapes6CircleD2Ev", "Circle"),
            ("_ZN6shapes6CircleclEi", "operator"),
            ("_ZN6shapes6CirclelsEi", "operator"),
            ("_ZNK6shapes6CirclecvSsEv", "operator"),
            ("_ZN9operators5applyEv", "apply"),
            ("_ZZN6shapes4areaEiEN5Guard4holdEv", "hold"),
            ("_Znwm", "operator"),
            ("_ZNSs4sizeEv", "size"),
            ("_ZNSaIcEC2Ev", "allocator"),
            ("_ZNSo5flushEv", "flush"),
            ("_ZN6shapes5StackIFviEE4pushEv", "push"),
            ("_RNvMNtCs1234_4core3numj3pow", "pow"),
        ] {
            for spelling in spellings(symbol) {
                let words = NameHints::of(&spelling.replace(' ', ""));
                assert!(words.may_be_in(symbol), "{spelling}");
                let is_own = |word: &String| word == own || word == symbol;
                let is_known = !words.own.is_empty();
                assert!(!is_known || words.own.iter().any(is_own), "{spelling}");
            }
        }
    }

    #[test]
    fn a_namesake_in_another_class_is_ruled_out() {
        for name in ["shapes::Square::area", "shapes::Square::operator<<"] {
            assert!(!NameHints::of(name).may_be_in("_ZN6shapes6Circle4areaEv"));
        }
    }
}
