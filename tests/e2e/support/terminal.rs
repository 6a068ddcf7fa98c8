//! Scripts that type to a shell in the pseudo-terminal of tmux.

use xtask::tools::packaged;

use super::{Place, Run};

/// `terminal` runs tmux's commands. `shows` waits until the screen has a line that matches, and keeps the screen
/// in that file.
const TERMINAL: &str = r#"
    terminal() { LOCPATH=$HOME/locales ./tmux -u -S tmux.sock -f /dev/null "$@"; }
    terminal new -d -x 80 -y 24 'PS1=ready: exec sh -i'; cleanup="terminal kill-server; $cleanup"
    is_showing() { terminal capture-pane -p >$1; grep -q "$2" $1; }
    shows() { eventually is_showing "$@"; }"#;

pub fn run(script: &str) -> Run {
    let (launcher, root) = packaged("tmux", "tmux").unwrap();
    let run = Run::new().with_program("tmux", &launcher, &root, Place::Anywhere);
    // tmux needs a UTF-8 locale, and a guest has none.
    std::fs::create_dir_all(run.path("locales/C.utf8")).unwrap();
    std::fs::copy("/usr/lib/locale/C.utf8/LC_CTYPE", run.path("locales/C.utf8/LC_CTYPE")).unwrap();
    run.then(Place::Anywhere, &format!("{TERMINAL}\n{script}"))
}
