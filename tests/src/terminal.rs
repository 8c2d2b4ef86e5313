//! A real terminal, kept by tmux.

use tempfile::TempDir;

use crate::{Cmd, command, text, wait_until};

/// Dropping it closes it.
pub struct Terminal(TempDir);

impl Terminal {
    /// Runs a shell command, and then prints `exited STATUS`.
    #[track_caller]
    pub fn run(columns: u32, rows: u32, line: &str) -> Self {
        let terminal = Self(tempfile::tempdir().expect("there is a temporary folder"));
        let (columns, rows) = (columns.to_string(), rows.to_string());
        // A trap keeps the shell alive through Ctrl-C, and is not inherited.
        let script = format!("trap : INT; {line}; echo exited $?; exec sleep 1000");
        let session = [
            "new-session",
            "-d",
            "-x",
            &columns,
            "-y",
            &rows,
            "sh",
            "-c",
            &script,
        ];
        terminal.tmux(&session).succeeds();
        terminal
    }

    /// Types words, or keys such as `Enter` and `C-c`.
    #[track_caller]
    pub fn press(&self, keys: &[&str]) {
        self.tmux(&["send-keys"]).args(keys).succeeds();
    }

    /// Waits for some words, and returns the screen with all that has scrolled off it.
    #[track_caller]
    pub fn wait_for(&self, words: &str) -> String {
        let mut screen = String::new();
        wait_until(&format!("the terminal shows {words:?}"), || {
            screen = self.capture(&[]);
            assert!(
                screen.contains(words) || !screen.contains("exited "),
                "it ended without showing {words:?}:\n{screen}"
            );
            screen.contains(words)
        });
        screen
    }

    #[track_caller]
    pub fn has_colour(&self) -> bool {
        self.capture(&["-e"]).contains('\x1b')
    }

    #[track_caller]
    fn capture(&self, options: &[&str]) -> String {
        let capture = self
            .tmux(&["capture-pane", "-p", "-J", "-S", "-"])
            .args(options);
        capture.succeeds().stdout.trim_end().to_owned()
    }

    fn tmux(&self, args: &[&str]) -> Cmd {
        let socket = self.0.path().join("socket");
        let tmux = command("tmux", ["-u", "-f", "/dev/null", "-S", text(&socket)]);
        tmux.args(args).env("NO_COLOR", "").env("LC_ALL", "C.UTF-8")
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]).output();
    }
}
