//! Scripts that run Debian's PostgreSQL, Redis and Python.

use super::{Place, Run};

/// Sets `$disk` to a folder that is on one, and `$device` to its name.
pub const ON_DISK: &str = r#"
    disk=$(mktemp -d -p /var/tmp); chmod 777 $disk; cleanup="rm -rf $disk; $cleanup"
    folder=$(readlink -f /sys/dev/block/$(stat -c %Hd:%Ld $disk))
    [ ! -e $folder/partition ] || folder=$(dirname $folder)
    basename $folder >device"#;

pub fn with_stock_programs(files: &[(&str, &str)], script: &str) -> Run {
    let run = Run::new();
    run.link_stock_programs();
    files.iter().for_each(|(name, text)| std::fs::write(run.path(name), text).unwrap());
    run.then(Place::Anywhere, &format!("PATH=$HOME:$PATH\n{script}"))
}
