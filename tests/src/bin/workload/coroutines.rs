//! Two stacks that take turns inside one function.

use std::hint::black_box;
use std::mem::MaybeUninit;

const STACK_BYTES: usize = 1 << 18;
const CALLS_EACH: usize = 5;

/// The caller's context, then each coroutine's.
static mut CONTEXTS: [MaybeUninit<libc::ucontext_t>; 3] = [MaybeUninit::zeroed(); 3];
static mut RUNNING: usize = 0;

fn context(index: usize) -> *mut libc::ucontext_t {
    (&raw mut CONTEXTS)
        .cast::<libc::ucontext_t>()
        .wrapping_add(index)
}

fn switch_to(next: usize) {
    // SAFETY: one thread uses the statics, and `run` has made every context.
    unsafe {
        let own = RUNNING;
        RUNNING = next;
        libc::swapcontext(context(own), context(next));
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn coroutine_step() -> usize {
    switch_to(0);
    black_box(1)
}

extern "C" fn body() {
    (0..CALLS_EACH).for_each(|_| _ = black_box(coroutine_step()));
    switch_to(0);
}

pub fn run() {
    for index in [1, 2] {
        let context = context(index);
        // SAFETY: the context is a static, and its stack is never freed. `body` never returns.
        unsafe {
            libc::getcontext(context);
            (*context).uc_stack.ss_sp = vec![0u8; STACK_BYTES].leak().as_mut_ptr().cast();
            (*context).uc_stack.ss_size = STACK_BYTES;
            libc::makecontext(context, body, 0);
        }
    }
    (0..2 * (CALLS_EACH + 1)).for_each(|turn| switch_to(1 + turn % 2));
}
