//! Names a binary's PLT stubs after their imports, as in `abs@plt`.
//!
//! Linkers lay stubs out in several ways. Every stub jumps through a slot of the GOT, and the relocation for that slot
//! names the import.

use object::elf::{EM_AARCH64, EM_X86_64};
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, ReadRef, RelocationTarget};
use rustc_hash::FxHashMap;

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const BND: u8 = 0xf2;
const JUMP_THROUGH_RIP: [u8; 2] = [0xff, 0x25];
const BTI_C: u32 = 0xd503_245f;

/// A stub's address, its size, and the address of its slot.
type Stub = (u64, u64, u64);

/// Returns each stub's start, size and name. `name_at` names the function at an address of this binary, and is used for
/// the slots that an indirect function (ifunc) fills.
pub fn stubs<'a>(
    binary: &object::File<'a, impl ReadRef<'a>>,
    machine: u16,
    name_at: impl Fn(u64) -> Option<String>,
) -> Vec<(u64, u64, Vec<u8>)> {
    let mut stubs = FxHashMap::<u64, Vec<(u64, u64)>>::default();
    for section in SECTIONS.iter().filter_map(|name| binary.section_by_name(name)) {
        let (address, code) = (section.address(), section.data().unwrap_or_default());
        let found = match machine {
            EM_X86_64 => x86_64_stubs(address, code),
            EM_AARCH64 => arm64_stubs(address, code),
            _ => Vec::new(),
        };
        found
            .into_iter()
            .for_each(|(start, bytes, slot)| stubs.entry(slot).or_default().push((start, bytes)));
    }
    let import = |relocation: object::Relocation| match relocation.target() {
        RelocationTarget::Symbol(index) => Some(
            binary.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name_bytes().ok()?.to_vec(),
        ),
        _ => name_at(relocation.addend() as u64).map(String::into_bytes),
    };
    let mut named = Vec::new();
    for (slot, relocation) in
        binary.dynamic_relocations().filter(|_| !stubs.is_empty()).into_iter().flatten()
    {
        if let Some((places, name)) =
            stubs.remove(&slot).and_then(|places| Some((places, import(relocation)?)))
        {
            named.extend(
                places
                    .into_iter()
                    .map(|(start, bytes)| (start, bytes, [&name[..], b"@plt"].concat())),
            );
        }
    }
    named
}

/// Finds the stubs of the form `[endbr64] [bnd] jmp *slot(%rip)`. A stub has 8 bytes if it has no `endbr64` and a nop
/// of one or two bytes follows the jump. Otherwise it has 16.
fn x86_64_stubs(address: u64, code: &[u8]) -> Vec<Stub> {
    let (mut stubs, mut at) = (Vec::new(), 0);
    while let Some(stub @ [_, ..]) = code.get(at..) {
        let jump = stub.strip_prefix(&ENDBR64).unwrap_or(stub);
        let jump = jump.strip_prefix(&[BND]).unwrap_or(jump);
        let mut bytes = 8;
        if let Some((distance, after)) =
            jump.strip_prefix(&JUMP_THROUGH_RIP).and_then(<[u8]>::split_first_chunk)
        {
            bytes = if matches!(after, [0x66, 0x90, ..] | [0x90, ..]) && !stub.starts_with(&ENDBR64)
            {
                8
            } else {
                16
            };
            let next = address.wrapping_add((code.len() - after.len()) as u64);
            let slot = next.wrapping_add_signed(i32::from_le_bytes(*distance).into());
            stubs.push((address.wrapping_add(at as u64), bytes as u64, slot));
        }
        at += bytes;
    }
    stubs
}

/// Finds the stubs that consist of `[bti c] adrp x16, page; ldr x17, [x16, offset]` and two more instructions.
fn arm64_stubs(address: u64, code: &[u8]) -> Vec<Stub> {
    let words: Vec<_> = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    let stub = |(index, pair): (usize, &[u32])| {
        let (adrp, ldr, at) = (pair[0], pair[1], address.wrapping_add(4 * index as u64));
        (adrp & 0x9f00_001f == 0x9000_0010 && ldr & 0xffc0_03ff == 0xf940_0211).then(|| {
            // The distance in pages has 21 signed bits, and `adrp` stores the lowest two apart from the rest.
            let pages = ((adrp >> 5 & 0x7_ffff) << 13 | (adrp >> 29 & 3) << 11) as i32 >> 11;
            let page = (at & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
            let prefix_bytes = if index > 0 && words[index - 1] == BTI_C { 4 } else { 0 };
            (
                at.wrapping_sub(prefix_bytes),
                16 + prefix_bytes,
                page.wrapping_add(8 * u64::from(ldr >> 10 & 0xfff)),
            )
        })
    };
    words.windows(2).enumerate().filter_map(stub).collect()
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    #[test]
    fn each_layout_of_stub_leads_to_its_slot() {
        let lazy = [0xff, 0x25, 0xfa, 0x0f, 0, 0, 0x68, 0, 0, 0, 0, 0xe9, 0xe0, 0xff, 0xff, 0xff];
        let short = [0xff, 0x25, 0xf2, 0x0f, 0, 0, 0x66, 0x90];
        let guarded =
            [0xf3, 0x0f, 0x1e, 0xfa, 0xf2, 0xff, 0x25, 0xed, 0x0f, 0, 0, 0x0f, 0x1f, 0x44, 0, 0];
        assert_eq!(
            x86_64_stubs(0x1000, &[&lazy[..], &short, &guarded].concat()),
            [(0x1000, 16, 0x2000), (0x1010, 8, 0x2008), (0x1018, 16, 0x2010)]
        );
        // adrp x16, 0x20000; ldr x17, [x16, #8]; add x16, x16, #8; br x17
        let stub = [0x9000_0110_u32, 0xf940_0611, 0x9100_2210, 0xd61f_0220];
        let code = [&stub[..], &[BTI_C], &stub].concat();
        assert_eq!(
            arm64_stubs(0x600, code.as_bytes()),
            [(0x600, 16, 0x2_0008), (0x610, 20, 0x2_0008)]
        );
    }
}
