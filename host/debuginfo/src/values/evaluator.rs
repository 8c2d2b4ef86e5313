//! Evaluates a DWARF location expression symbolically, into something that a probe can fetch.

use anyhow::Result;
use gimli::{AttributeValue, Expression, Operation, Register};

use super::Base;
use super::data::address_of_data;
use super::location::ProgramPoint;
use super::storage::{Available, COMPUTED, Storage, Word};
use crate::dwarf::{Die, DwarfReader};

/// No longer expression comes to anything that a probe can fetch.
const MAX_OPERATIONS: usize = 256;
const NOT_STORED: &str = "the function has not stored it yet";

pub(super) struct Evaluator<'m, 'a> {
    pub point: &'m ProgramPoint<'a>,
    /// The entry that the expression belongs to.
    pub holder: Die<'a>,
    /// The function's frame is not set up yet.
    pub early: bool,
    /// The expression is given for the whole function, which compilers mean as "after the prologue".
    pub throughout: bool,
}

/// The state of one piece.
#[derive(Default)]
struct Machine {
    stack: Vec<Word>,
    /// Set once the piece turns out not to be in memory.
    outcome: Option<Storage>,
    /// Whether the address was taken from the frame's base.
    in_frame: bool,
}

impl Evaluator<'_, '_> {
    pub fn storage(&self, code: Expression<DwarfReader>) -> Result<Storage> {
        let (mut pieces, mut machine) = (Vec::new(), Machine::default());
        let mut operations = code.operations(self.holder.unit().encoding());
        for _ in 0..MAX_OPERATIONS {
            match operations.next() {
                Ok(None) if pieces.is_empty() => return Ok(self.finish(machine)),
                Ok(None) => return Ok(Storage::Pieces(pieces)),
                Ok(Some(Operation::Piece {
                    size_in_bits,
                    bit_offset,
                })) => {
                    let piece = self.finish(std::mem::take(&mut machine));
                    let piece = match bit_offset {
                        None | Some(0) => piece,
                        Some(_) => Storage::missing(COMPUTED),
                    };
                    pieces.push((size_in_bits.min(u32::MAX.into()) as i64, piece));
                }
                Ok(Some(_)) if matches!(machine.outcome, Some(Storage::Missing(_))) => {}
                Ok(Some(operation)) => {
                    if let Err(why) = self.step(operation, &mut machine)? {
                        machine.outcome = Some(Storage::Missing(why));
                    }
                }
                // Compilers have operations of their own.
                Err(gimli::Error::InvalidExpression(_)) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Storage::missing(COMPUTED))
    }

    fn finish(&self, mut machine: Machine) -> Storage {
        let convention = self.point.convention;
        let address = match (machine.outcome, machine.stack.pop()) {
            (Some(outcome), _) => return outcome,
            (None, Some(address)) if address.bits >= convention.word() * 8 => address,
            (None, Some(_)) => return Storage::missing(COMPUTED),
            (None, None) => return Storage::missing("it is optimised out"),
        };
        let on_stack = self.is_on_stack(&address);
        let lowest = if self.point.is_untouched() {
            convention.entry_frame
        } else {
            -convention.red_zone
        };
        if on_stack && address.addend < lowest {
            return Storage::missing(NOT_STORED);
        }
        let certain =
            on_stack || address.is_global() || machine.in_frame && address.derefs.is_empty();
        Storage::at(Ok(address), certain)
    }

    fn is_on_stack(&self, address: &Word) -> bool {
        address.derefs.is_empty()
            && address.base == Base::Register(self.point.convention.stack_pointer)
    }

    fn step(
        &self,
        operation: Operation<DwarfReader>,
        machine: &mut Machine,
    ) -> Result<Available<()>> {
        let unit = self.holder.unit();
        let data = |address| address_of_data(self.point.target, &self.point.code.image, address);
        let pushed = match operation {
            Operation::Nop => return Ok(Ok(())),
            Operation::Uninitialized => Err("it is not set yet".into()),
            _ if machine.outcome.is_some() => Err(COMPUTED.into()),
            Operation::Register { register } => {
                let word = self.live_register(register);
                return Ok(word.map(|word| machine.outcome = Some(Storage::Word(word))));
            }
            Operation::ImplicitValue { data } => {
                machine.outcome = Some(Storage::literal(data.slice()));
                return Ok(Ok(()));
            }
            Operation::StackValue => {
                machine.outcome = machine.stack.pop().map(Storage::Word);
                return Ok(Ok(()));
            }
            Operation::RegisterOffset {
                register,
                offset,
                base_type,
            } if base_type.0 == 0 => self.live_register(register).map(|word| word.plus(offset)),
            Operation::FrameOffset { offset } => {
                machine.in_frame = true;
                self.in_frame(offset)?
            }
            Operation::CallFrameCFA => self.frame_address()?,
            Operation::Address { address } => data(address)?,
            Operation::AddressIndex { index } => data(unit.address(index)?)?,
            Operation::EntryValue { expression } => {
                match Expression(expression).operations(unit.encoding()).next()? {
                    Some(Operation::Register { register })
                        if self.point.is_untouched() && expression.len() == 1 =>
                    {
                        self.register(register)
                    }
                    _ => Err(
                        "only the caller knew it, and the function has since reused its register"
                            .into(),
                    ),
                }
            }
            Operation::ParameterRef { .. } => {
                Err("the compiler removed this parameter from the clone".into())
            }
            Operation::ImplicitPointer { .. } => {
                Err("the compiler did away with this pointer".into())
            }
            operation => self
                .calculate(operation, &mut machine.stack)
                .ok_or_else(|| COMPUTED.into()),
        };
        Ok(pushed.map(|word| machine.stack.push(word)))
    }

    /// The arithmetic that leaves a fetch plus a constant.
    fn calculate(&self, operation: Operation<DwarfReader>, stack: &mut Vec<Word>) -> Option<Word> {
        let word_bits = self.point.convention.word() * 8;
        let constant = |value: u64| Some(Base::Constant(value).into());
        match operation {
            Operation::UnsignedConstant { value } => constant(value),
            Operation::SignedConstant { value } => constant(value as u64),
            Operation::PlusConstant { value } => Some(stack.pop()?.plus(value as i64)),
            Operation::Deref {
                base_type,
                size: size @ 1..=8,
                space: false,
            } if base_type.0 == 0 => {
                let address = stack.pop().filter(|address| address.bits >= word_bits)?;
                let certain = self.is_on_stack(&address) || address.is_global();
                Some(Word {
                    bits: size * 8,
                    ..address.load(false, certain)
                })
            }
            Operation::Plus | Operation::Minus | Operation::And | Operation::Shl => {
                let (right, left) = (stack.pop()?, stack.pop()?);
                match (operation, left.constant(), right.constant()) {
                    (Operation::Plus, _, Some(value)) => Some(left.plus(value as i64)),
                    (Operation::Plus, Some(value), _) => Some(right.plus(value as i64)),
                    (Operation::Minus, _, Some(value)) => {
                        Some(left.plus(value.wrapping_neg() as i64))
                    }
                    // gcc spells some large constants as shifts.
                    (Operation::Shl, Some(value), Some(by @ 0..64)) => constant(value << by),
                    (Operation::And, None, Some(mask)) => Some(Word {
                        bits: left.bits.min(mask.trailing_ones() as u8),
                        ..left
                    }),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn register(&self, register: Register) -> Available<Word> {
        let convention = self.point.convention;
        let name = convention.registers.get(usize::from(register.0));
        let name = name.ok_or("it is in a register that probes cannot read")?;
        Ok(convention.whole(Base::Register(name)))
    }

    /// A register that holds by now what the expression expects of it.
    fn live_register(&self, register: Register) -> Available<Word> {
        let word = self.register(register)?;
        let arguments = self.point.convention.arguments;
        let passed = matches!(word.base, Base::Register(name) if arguments.contains(&name));
        if self.early && self.throughout && !passed {
            Err(NOT_STORED.into())
        } else {
            Ok(word)
        }
    }

    fn frame_address(&self) -> Result<Available<Word>> {
        let (point, convention) = (self.point, self.point.convention);
        if point.is_untouched() {
            let stack = convention.whole(Base::Register(convention.stack_pointer));
            return Ok(Ok(stack.plus(convention.entry_frame)));
        }
        Ok(match point.code.image.frame_address(point.pc)? {
            Some((register, offset)) => self.register(register).map(|word| word.plus(offset)),
            None => Err("it is on the stack, and nothing says where the frame is".into()),
        })
    }

    /// An address relative to the function's frame base.
    fn in_frame(&self, offset: i64) -> Result<Available<Word>> {
        let function = self.point.function;
        let Some(AttributeValue::Exprloc(code)) = function.attr(gimli::DW_AT_frame_base)? else {
            return Ok(Err(COMPUTED.into()));
        };
        let mut operations = code.operations(function.unit().encoding());
        // Before the prologue has run, only what the caller put on the stack is there.
        let passed = !self.throughout || offset >= self.point.convention.stack_arguments;
        let base = match (operations.next()?, operations.next()?) {
            (Some(Operation::CallFrameCFA), None) if passed || !self.early => {
                self.frame_address()?
            }
            _ if self.early => Err(NOT_STORED.into()),
            (Some(Operation::Register { register }), None) => self.register(register),
            _ => Err(COMPUTED.into()),
        };
        Ok(base.map(|base| base.plus(offset)))
    }
}
