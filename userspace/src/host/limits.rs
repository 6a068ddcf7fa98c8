//! Raises this process's resource limits.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the limits on locked memory and open files as far as we may, and returns their former values.
pub fn raise() -> Vec<(Resource, Rlimit)> {
    let raise = |(resource, wanted): (Resource, Option<u64>)| {
        let former = getrlimit(resource);
        let to = |limit| setrlimit(resource, Rlimit { current: limit, maximum: limit });
        let is_enough = former.maximum.unwrap_or(u64::MAX) >= wanted.unwrap_or(u64::MAX);
        if is_enough || to(wanted).is_err() {
            let _ = to(former.maximum);
        }
        (resource, former)
    };
    [(Resource::Memlock, None), (Resource::Nofile, Some(1 << 20))].map(raise).into()
}
