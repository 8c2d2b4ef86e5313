//! The fixtures are what other tests take them for.

use probebox_tests::{Kernel, probebox, symbols};

#[test]
fn the_test_module_has_its_awkward_functions() {
    for kernel in Kernel::both() {
        let functions = symbols::readelf(&kernel.test_module("pbtest"));
        let sections = |name: &str| -> Vec<&str> {
            let named = functions.iter().filter(|function| function.name == name);
            named.map(|function| function.section.as_str()).collect()
        };
        assert_eq!(sections("pbtest_plain"), [".text.pbtest_plain"]);
        assert_eq!(sections("pbtest_unlikely"), [".text.unlikely"]);
        assert_eq!(sections("pbtest_twin").len(), 2);
        assert_eq!(sections("pbtest_inlined").len(), 0);
        let long = functions
            .iter()
            .filter(|function| function.name.len() == 100);
        assert_eq!(long.count(), 2);
    }
}

#[test]
#[should_panic = "move the test to tests/vm"]
fn a_host_test_cannot_start_a_run() {
    let _never_started = probebox(["run", "count", "vfs_read"]);
}
