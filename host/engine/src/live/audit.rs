//! The system log's line for each run.

use std::ffi::CString;

use crate::report::RunInfo;

pub(crate) fn log(run: &RunInfo, operator: Option<(u32, u32)>) {
    let uid = operator.map_or_else(|| rustix::process::getuid().as_raw(), |(uid, _)| uid);
    let user = uzers::get_user_by_uid(uid)
        .map(|user| user.name().to_owned())
        .unwrap_or_default();
    let RunInfo {
        digest,
        recipe,
        grants,
        args,
        ..
    } = run;
    // Quoted and escaped, so that no argument can pass for another field or line.
    let line = format!(
        "run user={user:?} uid={uid} digest={digest} recipe={recipe:?} grants={grants:?} args={args:?}"
    );
    let line = CString::new(line).expect("escaping leaves no NUL");
    // SAFETY: the strings end in NUL, the name is static as `openlog` requires, and the format
    // takes exactly the one string that is passed.
    unsafe {
        libc::openlog(c"probebox".as_ptr(), libc::LOG_PID, libc::LOG_AUTHPRIV);
        libc::syslog(libc::LOG_NOTICE, c"%s".as_ptr(), line.as_ptr());
    }
}
