//! What comes back from a probe.

/// The top of a thread's stack, with the registers that unwinding it starts from.
#[derive(Clone, Copy, Debug)]
pub struct UserStack<'a> {
    pub instruction: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    /// From the stack pointer up. What could not be read is zero.
    pub bytes: &'a [u8],
}
