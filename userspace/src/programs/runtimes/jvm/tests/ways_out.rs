//! Stops code of both processors at each instruction, and asks for its caller.

use proptest::prelude::{any, prop, proptest};

use crate::programs::runtimes::jvm::way_out::Code;
use crate::programs::unwind::expression::{Frame, StepError};
use crate::programs::unwind::registers::{Processor, Registers, Stack};
use crate::testing::seeded;

const CODE: u64 = 0x1000;
const CALLER: Registers = Registers { ip: 0xca11, sp: 0x8000, fp: 0xf00d, lr: 0xca11 };
const JUNK: u64 = 0xbad;

/// Where the caller's frame pointer and the return address are, before an instruction runs.
#[derive(Clone, Copy, PartialEq)]
enum Saved {
    No,
    /// They are on the stack, and the registers have other values.
    Yes,
    /// They are on the stack, and the frame pointer points to them.
    AtFp,
}

fn caller(
    processor: Processor,
    code: &[u8],
    registers: Registers,
    stack: &[u8],
    frame_bytes: u64,
) -> Result<Registers, StepError> {
    let (addresses, memory) =
        (CODE..CODE + code.len() as u64, vec![(CODE, [code, &[0; 16]].concat())]);
    let code = Code { processor, memory: &memory, addresses, is_point: &|_| false };
    let stack = Stack { start: registers.sp, bytes: stack };
    let frame = Frame { processor, registers, stack, is_interrupted: true, sampled: None };
    code.way_out(registers.ip, 96).ok_or(StepError::BadRule)?.caller(&frame, frame_bytes)
}

/// Each step is an instruction, with how many bytes the function has on the stack before it.
fn assert_finds_caller(
    processor: Processor,
    frame_bytes: u64,
    steps: &[(impl AsRef<[u8]>, u64, Saved)],
) {
    let code = Vec::from_iter(steps.iter().flat_map(|(bytes, ..)| bytes.as_ref()).copied());
    let mut ip = CODE;
    for &(ref instruction, depth, saved) in steps {
        let (top, fp, lr) = match saved {
            Saved::No if processor == Processor::Arm64 => ([JUNK; 2], CALLER.fp, CALLER.ip),
            Saved::No => ([JUNK, CALLER.ip], CALLER.fp, JUNK),
            Saved::Yes => ([CALLER.fp, CALLER.ip], JUNK, JUNK),
            Saved::AtFp => ([CALLER.fp, CALLER.ip], CALLER.sp - 16, JUNK),
        };
        let stack =
            Vec::from_iter([JUNK; 32].iter().chain(&top).flat_map(|word| word.to_le_bytes()));
        let registers = Registers { ip, sp: CALLER.sp - depth, fp, lr };
        let found = caller(
            processor,
            &code,
            registers,
            &stack[stack.len() - depth as usize..],
            frame_bytes,
        );
        assert_eq!(found, Ok(CALLER), "at {ip:#x}");
        ip += instruction.as_ref().len() as u64;
    }
}

#[test]
fn the_caller_is_found_at_each_instruction_on_x86_64() {
    use Saved::{AtFp, No, Yes};
    let never_returning: [(&[u8], _, _); 6] = [
        (&[0x48, 0x83, 0xec, 0x18], 8, No),        // sub rsp, 24
        (&[0x48, 0x89, 0x6c, 0x24, 0x10], 32, No), // mov [rsp+16], rbp
        (&[0x50], 32, Yes),                        // push rax
        (&[0xff, 0xd0], 40, Yes),                  // call rax
        (&[0x58], 40, Yes),                        // pop rax
        (&[0xeb, 0xfe], 32, Yes),                  // jmp to itself
    ];
    assert_finds_caller(Processor::X86_64, 32, &never_returning);
    let stub: [(&[u8], _, _); 7] = [
        (&[0x55], 8, No),                // push rbp
        (&[0x48, 0x8b, 0xec], 16, Yes),  // mov rbp, rsp
        (&[0x48, 0x2b, 0xe0], 16, AtFp), // sub rsp, rax
        (&[0x74, 0x02], 80, AtFp),       // je to leave
        (&[0xeb, 0xfc], 80, AtFp),       // jmp to je
        (&[0xc9], 80, AtFp),             // leave
        (&[0xc3], 8, No),                // ret
    ];
    assert_finds_caller(Processor::X86_64, 0, &stub);
}

#[test]
fn the_caller_is_found_at_each_instruction_on_arm64() {
    use Saved::{AtFp, No, Yes};
    let encoded = |(word, depth, saved): (u32, u64, Saved)| (word.to_le_bytes(), depth, saved);
    let compiled = [
        (0xd140_53e9, 0, No),   // sub x9, sp, #20, lsl #12
        (0xf900_013f, 0, No),   // str xzr, [x9]
        (0xd100_c3ff, 0, No),   // sub sp, sp, #48
        (0xa902_7bfd, 48, No),  // stp x29, x30, [sp, #32]
        (0xadbf_07e0, 48, Yes), // stp q0, q1, [sp, #-32]!
        (0xf81f_0ffe, 80, Yes), // str x30, [sp, #-16]!
        (0xd63f_0100, 96, Yes), // blr x8
        (0xf841_07fe, 96, Yes), // ldr x30, [sp], #16
        (0xacc1_07e0, 80, Yes), // ldp q0, q1, [sp], #32
        (0xa942_7bfd, 48, Yes), // ldp x29, x30, [sp, #32]
        (0x9100_c3ff, 48, No),  // add sp, sp, #48
        (0xeb28_63ff, 0, No),   // cmp sp, x8
        (0x5400_0048, 0, No),   // b.hi
        (0xd65f_03c0, 0, No),   // ret
    ];
    assert_finds_caller(Processor::Arm64, 48, &compiled.map(encoded));
    let stub = [
        (0xa9bf_7bfd, 0, No),    // stp x29, x30, [sp, #-16]!
        (0x9100_03fd, 16, Yes),  // mov x29, sp
        (0xcb28_63ff, 16, AtFp), // sub sp, sp, x8
        (0x9400_0010, 96, AtFp), // bl
        (0x4cdf_afe0, 96, AtFp), // ld1 {v0.2d, v1.2d}, [sp], #32
        (0x9100_03bf, 64, AtFp), // mov sp, x29
        (0xa8c1_7bfd, 16, AtFp), // ldp x29, x30, [sp], #16
        (0xd65f_0bff, 0, No),    // retaa
    ];
    assert_finds_caller(Processor::Arm64, 0, &stub.map(encoded));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_code_takes_its_return_address_from_the_stack_or_a_register(code in prop::collection::vec(any::<u8>(), 1..200)) {
        for processor in [Processor::X86_64, Processor::Arm64] {
            let registers = Registers { ip: CODE, sp: CALLER.sp, fp: CALLER.sp + 64, lr: 0 };
            if let Ok(found) = caller(processor, &code, registers, &[0; 256], 32) {
                assert!([0, registers.fp].contains(&found.ip), "{found:?}");
            }
        }
    }
}
