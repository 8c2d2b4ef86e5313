//! C++ thunks, through which a virtual call on a second base class reaches its method.
//!
//! Most adjust `this` and go on to the method. But a compiler may copy the method's body into one, and
//! then it is another way into the method.

use super::Program;
use super::linking::Binding;
use crate::SiteKind;
use crate::demangle::Parts;
use crate::image::Image;
use crate::symbols::Symbol;
use crate::x86::Effect;

/// The symbol of the method that a thunk's symbol stands for.
fn method_name(thunk: &str) -> Option<String> {
    fn past_adjustment(text: &str) -> Option<&str> {
        let numbers = match text.as_bytes().first()? {
            b'h' => 1,
            b'v' => 2,
            _ => return None,
        };
        text.splitn(numbers + 1, '_').nth(numbers)
    }
    let rest = thunk.strip_prefix("_ZT")?;
    // A covariant one adjusts the result too.
    let rest = rest.strip_prefix('c').map_or(Some(rest), past_adjustment)?;
    Some(format!("_Z{}", past_adjustment(rest)?))
}

/// The method of the thunk that starts at an address, if one does.
pub(crate) fn method_of(image: &Image, start: u64) -> Option<&Symbol> {
    let method = |thunk: &Symbol| {
        let name = method_name(thunk.base()).filter(|_| thunk.kind() == SiteKind::Entry)?;
        let is_it = |it: &&Symbol| {
            it.address != start && Parts::of(it.name).stem == name && it.kind() == SiteKind::Entry
        };
        let full = format!("{name}{}", Parts::of(thunk.name).version);
        // A class that only one file sees may have a namesake, whose code lies further off.
        let found = image.symbols.named(&full).filter(is_it);
        found.min_by_key(|it| it.address.abs_diff(start))
    };
    image.symbols.starting_at(start).iter().find_map(method)
}

impl Program {
    /// For each thunk that holds its method's body, a symbol that gives it the method's name.
    pub(super) fn copies_in_thunks(&self) -> Vec<Symbol> {
        let copy = |thunk: &Symbol| {
            let method = method_of(&self.image, thunk.address)?;
            (!self.forwards(thunk, method)).then_some(Symbol {
                name: method.name,
                ..*thunk
            })
        };
        let functions = self.image.symbols.functions.iter();
        let mut found: Vec<_> = functions
            .filter(|it| it.name.starts_with("_ZT"))
            .filter_map(copy)
            .collect();
        found.dedup_by_key(|symbol| symbol.address);
        found
    }

    /// Whether it reaches the method before it decides anything. A copied body may call itself later.
    fn forwards(&self, thunk: &Symbol, method: &Symbol) -> bool {
        let is_method = |to: u64| {
            let is_clone = |it: &Symbol| it.base() == method.base() && !it.is_fragment();
            // Another thunk either goes on to the method or counts as it.
            let is_thunk = to != thunk.address
                && method_of(&self.image, to).is_some_and(|it| it.address == method.address);
            to == method.address
                || is_thunk
                || self.image.symbols.starting_at(to).iter().any(is_clone)
        };
        let is_bound = |binding| matches!(binding, Some(Binding::Own(to)) if to.iter().copied().any(is_method));
        for instruction in self.sweep(&thunk.range()) {
            let effect = Effect::of(&instruction);
            let reaches = match effect {
                Effect::Jump(to) | Effect::Call(Some(to)) => {
                    is_method(to) || is_bound(self.stub(to))
                }
                Effect::IndirectJump | Effect::Call(None) => {
                    is_bound(self.binding(instruction.ip()))
                }
                _ => false,
            };
            if reaches || !matches!(effect, Effect::Next | Effect::Call(_)) {
                return reaches;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_thunk_names_its_method_and_a_table_names_none() {
        for thunk in [
            "_ZThn16_N1A2f_Ei",
            "_ZTv0_n24_N1A2f_Ei",
            "_ZTchn8_v0_n32_N1A2f_Ei",
        ] {
            assert_eq!(method_name(thunk).unwrap(), "_ZN1A2f_Ei");
        }
        assert_eq!(method_name("_ZTV1A"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn no_symbol_makes_it_panic(symbol in "_ZT[chvné_0]{0,8}") {
            method_name(&symbol);
        }
    }
}
