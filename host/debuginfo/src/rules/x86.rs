//! The lengths of x86-64 instructions, and the few kinds that cannot be probed.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Plain,
    Trap,
    /// A far or memory-indirect transfer, or a load of the stack segment.
    Special,
}

/// The instruction that starts `offset` bytes into a function, if one does.
pub(super) fn at(code: &[u8], offset: usize) -> Option<Class> {
    let mut position = 0;
    loop {
        let (length, class) = decode(code.get(position..)?)?;
        if position >= offset {
            return (position == offset).then_some(class);
        }
        position += length;
    }
}

fn decode(code: &[u8]) -> Option<(usize, Class)> {
    const MAX_LENGTH: usize = 15;
    let is_prefix = |byte: &u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let (prefixes, rest) = code.split_at(
        code.iter()
            .take(MAX_LENGTH)
            .position(|byte| !is_prefix(byte))?,
    );
    let wide = prefixes.last().is_some_and(|last| last & 0xf8 == 0x48);
    let word = if prefixes.contains(&0x66) && !wide {
        2
    } else {
        4
    };

    // The opcode map, and how many bytes select it: escapes, or a VEX or EVEX prefix.
    let (map, escape) = match *rest {
        [0x0f, 0x38, ..] => (2, 2),
        [0x0f, 0x3a, ..] => (3, 2),
        [0x0f, ..] => (1, 1),
        [0xc5, ..] => (1, 2),
        [0xc4, select, ..] => (select & 0x1f, 3),
        [0x62, select, ..] => (select & 0x07, 4),
        _ => (0, 0),
    };
    let (&opcode, operands) = rest.get(escape..)?.split_first()?;
    let modrm = operands.first().copied().unwrap_or(0);
    let extension = modrm >> 3 & 7;
    let (has_modrm, immediate) = match (map, opcode) {
        (0, 0x00..=0x3f) => [
            (true, 0),
            (true, 0),
            (true, 0),
            (true, 0),
            (false, 1),
            (false, word),
            (false, 0),
            (false, 0),
        ][usize::from(opcode & 7)],
        (0, 0x69 | 0x81 | 0xc7) => (true, word),
        (0, 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 | 0xc6) => (true, 1),
        (0, 0xf6) => (true, if extension < 2 { 1 } else { 0 }),
        (0, 0xf7) => (true, if extension < 2 { word } else { 0 }),
        (0, 0x63 | 0x84..=0x8f | 0xd0..=0xd3 | 0xd8..=0xdf | 0xfe | 0xff) => (true, 0),
        (0, 0x6a | 0x70..=0x7f | 0xa8 | 0xb0..=0xb7 | 0xcd | 0xe0..=0xe7 | 0xeb) => (false, 1),
        (0, 0x68 | 0xa9) => (false, word),
        (0, 0xa0..=0xa3) => (false, if prefixes.contains(&0x67) { 4 } else { 8 }),
        (0, 0xb8..=0xbf) => (false, if wide { 8 } else { word }),
        (0, 0xc2 | 0xca) => (false, 2),
        (0, 0xc8) => (false, 3),
        (0, 0xe8 | 0xe9) | (1, 0x80..=0x8f) => (false, 4),
        (0, _)
        | (1, 0x05..=0x0b | 0x0e | 0x30..=0x37 | 0x77 | 0xa0..=0xa2 | 0xa8..=0xaa | 0xc8..=0xcf) => {
            (false, 0)
        }
        (1, 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6) | (3, _) => (true, 1),
        _ => (true, 0),
    };
    let addressing = if has_modrm {
        addressing_length(operands)?
    } else {
        0
    };

    let class = match (map, opcode, extension) {
        (0, 0xcc | 0xcd | 0xf1, _) | (1, 0x0b | 0xb9 | 0xff, _) => Class::Trap,
        (0, 0xcf, _) | (0, 0xff, 3 | 5) | (0, 0x8e, 2) => Class::Special,
        // In a kernel, a call through a global is a paravirtual hook, which boot makes direct.
        (0, 0xff, 2 | 4) if modrm < 0xc0 && modrm != 0x15 => Class::Special,
        _ => Class::Plain,
    };
    Some((prefixes.len() + escape + 1 + addressing + immediate, class))
}

/// The ModRM byte, with the SIB byte and the displacement that it asks for.
fn addressing_length(operands: &[u8]) -> Option<usize> {
    let (mode, register) = (operands.first()? >> 6, operands[0] & 7);
    let has_sib = mode != 3 && register == 4;
    let base = if has_sib {
        operands.get(1)? & 7
    } else {
        register
    };
    let displacement = match mode {
        0 if base == 5 => 4,
        1 => 1,
        2 => 4,
        _ => 0,
    };
    Some(1 + usize::from(has_sib) + displacement)
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn lengths_agree_with_objdump_on_a_whole_program() {
        let program = std::env::current_exe().unwrap();
        let mut objdump = std::process::Command::new("objdump");
        let output = objdump
            .args(["-d", "-j", ".text", "--insn-width=15"])
            .arg(program)
            .output()
            .unwrap();
        let mut checked = 0;
        for line in String::from_utf8(output.stdout).unwrap().lines() {
            let [_, bytes, text] = line.split('\t').collect::<Vec<_>>()[..] else {
                continue;
            };
            let code = hex::decode(bytes.replace(' ', "")).unwrap();
            // objdump joins `fwait` to the instruction after it.
            if !text.contains("(bad)") && code[0] != 0x9b {
                assert_eq!(
                    decode(&code).map(|(length, _)| length),
                    Some(code.len()),
                    "{line}"
                );
                checked += 1;
            }
        }
        assert!(checked > 10_000);
    }

    #[test]
    fn an_offset_is_an_instruction_only_at_its_first_byte() {
        // mov $1, %eax; ud2; call *8(%rax)
        let code = [0xb8, 1, 0, 0, 0, 0x0f, 0x0b, 0xff, 0x50, 0x08];
        let found: Vec<_> = (0..12)
            .filter_map(|offset| Some((offset, at(&code, offset)?)))
            .collect();
        assert_eq!(
            found,
            [(0, Class::Plain), (5, Class::Trap), (7, Class::Special)]
        );
    }
}
