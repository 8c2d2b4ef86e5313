//! Definitions planned here, on a machine of another architecture that has nothing but tracefs.

mod slow {
    use probebox_tests::{Kernel, command, repository};

    #[test]
    fn arm64_accepts_and_fires_the_planned_definitions() {
        let kernel = Kernel::get("arm64");
        let places = [
            "generic_perform_write",
            "vfs_write count",
            "do_sys_openat2%return result=$retval",
            "c_start%return",
        ];
        let plan = kernel
            .plan(["--definitions", "trace"])
            .args(places)
            .succeeds();

        let work = "dd if=/dev/zero of=/file bs=777 count=3; cat /missing /proc/cpuinfo";
        let trace =
            command(repository("tests/harness/bare-arm64"), [&plan.stdout, work]).succeeds();
        let hits = |words: [&str; 2]| {
            trace
                .stdout
                .lines()
                .filter(|line| words.iter().all(|word| line.contains(word)))
                .count()
        };
        assert_eq!(hits([" dd-", "(generic_perform_write+"]), 3, "{trace}");
        assert_eq!(hits(["(vfs_write+", "count=777"]), 3, "{trace}");
        assert_eq!(hits(["<- do_sys_openat2", "result=-2"]), 1, "{trace}");
        // Of the functions of that name, this is the one behind /proc/cpuinfo.
        assert!(hits([" cat-", "<- c_start"]) > 0, "{trace}");
    }
}
