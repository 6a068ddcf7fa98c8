//! What the name of a Go function says about it.

/// The folders at the top of the standard library. A path without a dot does not suffice, since a program's own module may
/// have one too.
const LIBRARY_FOLDERS: &str = "archive bufio bytes cmp compress container context crypto database debug embed encoding \
    errors expvar flag fmt go hash html image index internal io iter log maps math mime net os path plugin reflect regexp \
    runtime slices sort strconv strings sync syscall testing text time unicode unique vendor weak";

/// The runtime's assembly functions that have no package in their names.
const BARE_FUNCTIONS: &str = "aeshashbody callRet cmpbody countbody gcWriteBarrier gogo gosave_systemstack_switch \
    indexbody indexbytebody memeqbody setg_gcc";

/// How the names begin of the runtime's functions under which all marking and sweeping is done. Some are called by others
/// of the list, because a stack that was taken on the system stack may not reach the goroutine's.
const COLLECTOR_PREFIXES: [&str; 14] = [
    "GC",
    "bgscavenge",
    "bgsweep",
    "deductSweepCredit",
    "gcAssistAlloc",
    "gcBgMarkWorker",
    "gcDrain",
    "gcMark",
    "gcStart",
    "gcstopm",
    "markroot",
    "sweepone",
    "wbBufFlush",
    "(*mheap).reclaim",
];

pub fn is_library_function(name: &str) -> bool {
    let is_among = |list: &str, word| list.split(' ').any(|listed| listed == word);
    // A receiver or the arguments of a generic function may have paths of their own.
    let path = name.split(['(', '[']).next().unwrap_or(name);
    match path.split_once('/').or_else(|| path.split_once('.')) {
        Some((folder, _)) => is_among(LIBRARY_FOLDERS, folder),
        None => is_among(BARE_FUNCTIONS, name),
    }
}

pub fn is_collector(name: &str) -> bool {
    name.strip_prefix("runtime.")
        .is_some_and(|name| COLLECTOR_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_library_is_told_from_modules_with_similar_names() {
        let library =
            ["sync.(*Mutex).Lock", "net/http.HandlerFunc.ServeHTTP", "slices.Sort[a/b.T]", "gogo"];
        let others =
            ["main.f", "go.uber.org/zap.New", "shop/net.Dial", "main.f[net/url.URL]", "time"];
        assert_eq!(library.map(is_library_function), [true; 4]);
        assert_eq!(others.map(is_library_function), [false; 5]);
    }

    #[test]
    fn allocation_is_not_collection() {
        let names = ["runtime.gcBgMarkWorker.func2", "runtime.mallocgc", "main.gcStart"];
        assert_eq!(names.map(is_collector), [true, false, false]);
    }
}
