//! x86-64 instructions: iced decodes them, and this says where they lead.

pub(crate) use iced_x86::Instruction;
use iced_x86::{
    Decoder, DecoderOptions, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

pub(crate) const MAX_LENGTH: usize = 15;

/// Where the processor goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Next,
    /// With its target, if it is direct.
    Call(Option<u64>),
    Branch(u64),
    Jump(u64),
    IndirectJump,
    Return,
    /// A trap, or a transfer that no compiler makes.
    Stop,
}

impl Effect {
    pub fn of(instruction: &Instruction) -> Self {
        use Mnemonic::*;
        let is_direct = instruction.op0_kind() == OpKind::NearBranch64;
        let target = instruction.near_branch64();
        match instruction.mnemonic() {
            Call if is_direct => Self::Call(Some(target)),
            Call if instruction.is_call_near_indirect() => Self::Call(None),
            Jmp if is_direct => Self::Jump(target),
            Jmp if instruction.is_jmp_near_indirect() => Self::IndirectJump,
            Ret => Self::Return,
            Call | Jmp | Retf | Iret | Iretd | Iretq => Self::Stop,
            Int1 | Int3 | Hlt | Ud0 | Ud1 | Ud2 => Self::Stop,
            _ if is_direct => Self::Branch(target),
            _ => Self::Next,
        }
    }

    pub fn target(self) -> Option<u64> {
        match self {
            Self::Branch(target) | Self::Jump(target) => Some(target),
            _ => None,
        }
    }

    /// Whether the next instruction may run.
    pub fn goes_on(self) -> bool {
        matches!(self, Self::Next | Self::Call(_) | Self::Branch(_))
    }
}

/// The instructions of `code`, which is at `pc`, until one does not decode.
///
/// The first call builds iced's tables, which a query for a kernel function's entry does without.
pub(crate) fn decode(code: &[u8], pc: u64) -> impl Iterator<Item = Instruction> {
    let decoder = Decoder::with_ip(64, code, pc, DecoderOptions::NONE);
    decoder.into_iter().take_while(|it| !it.is_invalid())
}

pub(crate) fn is_nop(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Nop
}

/// The address of its memory operand, if that counts from the instruction pointer.
pub(crate) fn relative_operand(instruction: &Instruction) -> Option<u64> {
    (instruction.is_ip_rel_memory_operand()).then(|| instruction.ip_rel_memory_address())
}

/// The general registers that it may change any part of.
pub(crate) fn written_registers(instruction: &Instruction) -> Vec<Register> {
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(instruction).used_registers().iter();
    used.filter(|it| !matches!(it.access(), OpAccess::Read | OpAccess::CondRead))
        .map(|it| it.register().full_register())
        .filter(|it| it.is_gpr())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transfers_lead_where_the_assembler_aimed_them() {
        for (code, expected) in [
            (&b"\xeb\xfe"[..], Effect::Jump(0x1000)),
            (b"\xe8\x0b\0\0\0", Effect::Call(Some(0x1010))),
            (b"\x0f\x85\xf2\xff\xff\xff", Effect::Branch(0xff8)),
            (b"\xe2\x02", Effect::Branch(0x1004)),
            (b"\xc7\xf8\x02\0\0\0", Effect::Branch(0x1008)),
            (b"\x3e\xff\xe0", Effect::IndirectJump),
            (b"\xff\x50\x08", Effect::Call(None)),
            (b"\xf3\xc3", Effect::Return),
            (b"\xff\x28", Effect::Stop),
            (b"\xf4", Effect::Stop),
            (b"\x0f\x05", Effect::Next),
        ] {
            let effects = Vec::from_iter(decode(code, 0x1000).map(|it| Effect::of(&it)));
            assert_eq!(effects, [expected], "{code:x?}");
        }
    }
}
