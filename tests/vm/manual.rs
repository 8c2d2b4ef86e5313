//! The manual's commands work as written. The two kernels share the pages between them.

use probebox_tests::Kernel;
use probebox_tests::manual::{Page, pages};

const PARTS: usize = 3;

/// This kernel's half of the pages, or the other's.
fn half(own: bool) -> impl Iterator<Item = Page> {
    let first = usize::from(Kernel::running().is("6.1") == own);
    pages().into_iter().skip(first).step_by(2)
}

/// In parts, so that each stays far from a test's time limit.
fn run_part(part: usize) {
    let pages: Vec<_> = half(true).skip(part).step_by(PARTS).collect();
    assert!(!pages.is_empty());
    pages.iter().for_each(Page::run);
}

#[test]
fn the_commands_of_the_first_pages_work() {
    run_part(0);
}

#[test]
fn the_commands_of_the_second_pages_work() {
    run_part(1);
}

#[test]
fn the_commands_of_the_third_pages_work() {
    run_part(2);
}

mod slow {
    #[test]
    fn the_commands_of_the_other_kernels_pages_work() {
        super::half(false).for_each(|page| page.run());
    }
}
