//! Node.js, whose JavaScript frames lie on the native stack and are linked by frame pointers.
//!
//! | File | Job |
//! |---|---|
//! | `layout.rs`, `builtins.rs` | What the binary says of V8's objects, and where it has V8's hand-made code |
//! | `heap.rs`, `source.rs`, `code.rs` | Reading objects: strings, functions and generated code |
//! | `positions.rs`, `lines.rs` | From an offset in code to lines and inlined calls |
//! | `known.rs` | Remembering what was read, while the garbage collector reuses addresses |
//! | `leaf.rs` | Whether interrupted code has made a frame |
//! | `visit.rs`, `reader.rs` | Deciding which function a frame belongs to |

mod builtins;
mod code;
mod heap;
mod known;
mod layout;
mod leaf;
mod lines;
mod positions;
mod reader;
mod source;
#[cfg(test)]
mod tests;
mod visit;

use std::sync::Arc;

use builtins::Builtins;
use layout::Layout;
use reader::Reader;

use super::executable::Executable;
use super::memory::Memory;
use super::seam::{Build, Compiler, FrameReader, Runtime, Unsupported};

pub static NODE: Runtime = Runtime {
    title: "Node.js",
    code_path: "[javascript]",
    has_file: |name| matches!(name, b"node" | b"nodejs") || name.starts_with(b"libnode.so"),
    is_library: |_, file| {
        file.is_empty() || file.starts_with("node:") || file.contains("/node_modules/")
    },
    inspect: |executable| {
        executable.exported("v8dbg_off_fp_function")?;
        Some(V8::read(executable).map(|v8| Build::Compiler(Box::new(v8))))
    },
    advice_on_generated_code: Some(
        "For Node.js, `perfweave record --full` names JavaScript functions without one. Node.js writes one if it is started with --perf-basic-prof --interpreted-frames-native-stack.",
    ),
    locks: None,
    native_code: None,
};

struct V8 {
    layout: Arc<Layout>,
    builtins: Builtins,
}

impl V8 {
    fn read(executable: &Executable) -> Result<Self, Unsupported> {
        let layout = Arc::new(Layout::read(executable)?);
        let builtins = Builtins::find(executable).ok_or_else(|| {
            Unsupported(
                "The unwind table of this Node.js does not show where its builtins lie".into(),
            )
        })?;
        Ok(Self { layout, builtins })
    }
}

impl Compiler for V8 {
    fn attach(
        &self,
        _: &dyn Memory,
        bias: u64,
    ) -> Option<Result<Box<dyn FrameReader>, Unsupported>> {
        Some(Ok(Box::new(Reader::new(self.layout.clone(), self.builtins.loaded_with(bias)))))
    }
}
