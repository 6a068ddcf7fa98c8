//! Where the registers of x86-64 lie in the `pt_regs` that a uprobe is given.

/// The registers in the order of `pt_regs`. Those without a number go by their 16-bit names.
const X86_REGISTERS: [&str; 21] = [
    "r15", "r14", "r13", "r12", "bp", "bx", "r11", "r10", "r9", "r8", "ax", "cx", "dx", "si", "di",
    "", "ip", "", "", "sp", "",
];

/// Returns a register's offset in `pt_regs`. `name` may name the whole register or any of its low parts.
pub fn x86_register(name: &str) -> Option<u32> {
    let is_named = |&own: &&str| match own.strip_prefix('r') {
        _ if own.is_empty() => false,
        Some(_) => name.strip_suffix(['d', 'w', 'b']).unwrap_or(name) == own,
        None => {
            name.strip_prefix(['r', 'e']).unwrap_or(name) == own
                || name.strip_suffix('l') == Some(own.trim_end_matches('x'))
        }
    };
    X86_REGISTERS.iter().position(is_named).map(|place| 8 * place as u32)
}
