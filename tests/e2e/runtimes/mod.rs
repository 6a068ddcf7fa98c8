//! The programs' own function names, on stock runtimes.

mod go;
mod jvm;
mod node;
mod php;
mod python;
