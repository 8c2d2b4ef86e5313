//! Values in a program that has no debug info.

use serde_json::json;

use super::{assert_hit, trace};

#[test]
fn a_result_of_unknown_type_can_be_read_as_a_string() {
    let run = trace(
        &["--allow", "raw"],
        "echo ': a typed line' | setsid -w /bin/bash --norc -i >/dev/null 2>&1",
        &["/bin/bash:readline%return $retval:string"],
    );
    assert_hit(&run, "readline", json!({ "retval": ": a typed line" }));
}
