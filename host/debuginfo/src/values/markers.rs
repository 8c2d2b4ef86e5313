//! The arguments of a USDT marker, which its note gives as the assembler's operands.

use anyhow::Result;

use super::Base;
use super::convention::Convention;
use super::data::address_of_data;
use super::storage::{COMPUTED, Storage, Word};
use crate::Target;
use crate::site::Code;
use crate::types::{Node, Type};

/// sys/sdt.h has macros for twelve.
const MAX_ARGUMENTS: usize = 32;

pub(super) fn arguments(target: &Target, code: &Code) -> Result<Vec<(Type<'static>, Storage)>> {
    let Some(program) = &target.program else {
        return Ok(Vec::new());
    };
    let markers = program.markers()?;
    let at = markers.partition_point(|marker| marker.address < code.pc);
    let text = markers.get(at).map_or("", |marker| marker.arguments);
    let argument = |text: &str| {
        let (size, operand) = text.split_once('@').unwrap_or(("8", text));
        Ok(match size.trim_start_matches('-').parse() {
            Ok(bytes @ (1 | 2 | 4 | 8)) => (
                Type::integer(bytes, size.starts_with('-')),
                storage(target, code, operand)?.unwrap_or(Storage::missing(COMPUTED)),
            ),
            _ => {
                let (name, bytes) = ("float", 0);
                let why = "it is not an integer or a pointer";
                (Node::Other { name, bytes }.into(), Storage::missing(why))
            }
        })
    };
    let arguments = text.split_whitespace().take(MAX_ARGUMENTS);
    arguments.map(argument).collect()
}

/// One of `%reg`, `$N`, `N(%reg)` and `N+symbol(%rip)`. A probe cannot add two registers.
fn storage(target: &Target, code: &Code, operand: &str) -> Result<Option<Storage>> {
    if let Some(name) = operand.strip_prefix('%') {
        return Ok(register(name).map(|name| Base::Register(name).into()));
    }
    if let Some(value) = operand.strip_prefix('$') {
        return Ok(number(value).map(|value| Base::Constant(value as u64).into()));
    }
    let parts = operand.strip_suffix(')').and_then(|it| it.split_once("(%"));
    let (displacement, base) = parts.unwrap_or((operand, "rip"));
    let (numbers, symbols): (Vec<_>, Vec<_>) = displacement
        .split_terminator('+')
        .partition(|term| number(term).is_some());
    let numbers = numbers.into_iter().filter_map(number);
    let offset = numbers.fold(0, i64::wrapping_add);
    let (address, certain) = match (&symbols[..], base, register(base)) {
        ([name], "rip", _) => {
            let data = code.image.symbols.data.iter();
            let [symbol] = data.filter(|it| it.base() == *name).collect::<Vec<_>>()[..] else {
                let why = "it is a global whose symbol is stripped or is not unique";
                return Ok(Some(Storage::missing(why)));
            };
            (address_of_data(target, &code.image, symbol.address)?, true)
        }
        ([], _, Some(name)) if base.starts_with('r') => {
            let frame = code.image.frame_address(code.pc)?;
            let is_frame = frame.is_some_and(|(it, _)| it == gimli::X86_64::RBP) && name == "bp";
            (
                Ok(Word::from(Base::Register(name))),
                name == "sp" || is_frame,
            )
        }
        _ => return Ok(None),
    };
    let address = address.map(|address| address.plus(offset));
    Ok(Some(Storage::at(address, certain)))
}

fn number(text: &str) -> Option<i64> {
    match text.strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// The register whose low part has that name, such as `ax` for `eax` and `al`.
fn register(part: &str) -> Option<&'static str> {
    let is_part = |name: &&str| match name.strip_prefix('r') {
        Some(_) => matches!(part.strip_prefix(name), Some("" | "d" | "w" | "b")),
        None => {
            part.strip_prefix(['r', 'e']).unwrap_or(part) == *name
                || part.strip_suffix('l') == Some(name.trim_end_matches('x'))
        }
    };
    let general = &Convention::USER.registers[..16];
    general.iter().copied().find(is_part)
}
