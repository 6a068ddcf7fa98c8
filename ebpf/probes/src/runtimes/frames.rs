//! Walks an interpreter's frames. A function's names are copied the first time that it is met, since the process may have
//! freed them, or may be gone, by the time that the recorder could read them.
//!
//! The verifier follows each turn of a loop, in time that grows with the square of their number. So a walk is done in short
//! parts by a program of its own, the *walker*, which jumps back to its own start.

use core::hint::black_box;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::maps::ProgramArray;
use perfweave_abi::lifecycle::{self, Header, Ids};
use perfweave_abi::runtime::{
    DESCRIBED_ENTRIES, FRAMES_LIMIT, Frame, NO_FIELD, Path, Recipe, Source, TABLE_BYTES,
    TEXT_BYTES, THREAD_ENTRIES, THREADS_LIMIT, Text, field,
};

use crate::kernel::{Address, UserAddress, UserMemory, now_ns, opaque, this_cpu};
use crate::maps::{
    DESCRIBED, RUNTIME_RECORDS, THREAD_STATES, WalkRoom, jump_to, recipe_of, walk_room,
};
use crate::output::runtimes_wakeup;

/// No page is smaller than this.
const PAGE_BYTES: u64 = 4096;

/// How much one run of a walker does. Linux allows 32 jumps from program to program.
const THREADS_PER_PART: usize = 64;
const FRAMES_PER_PART: usize = 16;
const _: () = assert!(THREADS_LIMIT / THREADS_PER_PART + FRAMES_LIMIT / FRAMES_PER_PART < 32);

/// A sample can interrupt the walk at a block's end, so each has a room of its own.
#[inline(always)]
fn room_for(kind: u32) -> Option<&'static mut WalkRoom> {
    walk_room(2 * this_cpu() + u32::from(kind == lifecycle::WALK_AT_SAMPLE))
}

/// Begins a walk, and goes on in the `walker` of the present hook.
#[inline(always)]
pub fn begin(
    context: &impl EbpfContext,
    walker: &ProgramArray,
    header: Header,
    ids: Ids,
    recipe: &Recipe,
) -> Option<()> {
    let room = room_for(header.kind).filter(|room| room.is_taken == 0)?;
    let last_state = THREAD_STATES.get(ids.tid % THREAD_ENTRIES)?.get();
    (room.is_taken, room.frames, room.threads) = (1, 0, 0);
    (room.stack.head.header, room.stack.head.ids) = (header, ids);
    recipe.begin(
        &UserMemory,
        ids,
        Address::current_task().thread_pointer(),
        last_state,
        &mut room.step,
    );
    jump_to(walker, context);
    room.is_taken = 0;
    Some(())
}

/// Does the next part of a walk, and then either jumps to `walker` for another or sends the stack.
#[inline(always)]
pub fn go_on(context: &impl EbpfContext, walker: &ProgramArray, kind: u32) -> Option<()> {
    let room = room_for(kind)?;
    if let Some(recipe) = recipe_of(room.stack.head.ids.pid) {
        if room.step.is_searching != 0 {
            search(recipe, room);
        }
        let is_searching = black_box(room.step.is_searching) != 0;
        let has_more = match is_searching {
            true => room.threads < THREADS_LIMIT as u64,
            false => walk(recipe, room).is_some() && room.frames < FRAMES_LIMIT as u64,
        };
        if has_more {
            jump_to(walker, context);
        }
        send(recipe, room);
    }
    room.is_taken = 0;
    Some(())
}

#[inline(always)]
fn search(recipe: &Recipe, room: &mut WalkRoom) {
    room.threads += THREADS_PER_PART as u64;
    for _ in 0..THREADS_PER_PART {
        // The verifier follows fewer ways if each turn takes what it knows from memory.
        let (recipe, step) = black_box((recipe, &mut room.step));
        recipe.frames.threads.search(&UserMemory, step);
        if step.is_searching == 0 {
            return;
        }
    }
}

#[inline(always)]
fn walk(recipe: &Recipe, room: &mut WalkRoom) -> Option<()> {
    for _ in 0..FRAMES_PER_PART {
        let (recipe, room) = black_box((recipe, &mut *room));
        let frame = recipe.frames.read_frame(&UserMemory, &mut room.step)?;
        room.stack.tail[room.frames as usize % FRAMES_LIMIT] = frame;
        room.frames += 1;
        if let Some(described) = DESCRIBED.get(frame.key as u32 % DESCRIBED_ENTRIES)
            && frame.key != 0
            && described.get() != frame.key
            && describe(recipe, frame.key, room)
        {
            described.set(room.function.head.key);
        }
    }
    Some(())
}

#[inline(always)]
fn send(recipe: &Recipe, room: &mut WalkRoom) -> Option<()> {
    let head = &mut room.stack.head;
    THREAD_STATES.get(head.ids.tid % THREAD_ENTRIES)?.set(room.step.state);
    head.lock = recipe.lock_of(&UserMemory, room.step.state);
    (head.is_whole, head.end_ns) = ((room.step.next == 0).into(), now_ns());
    let frames = black_box(room.frames).min(FRAMES_LIMIT as u64) as usize;
    room.stack.send(&RUNTIME_RECORDS, frames * size_of::<Frame>(), runtimes_wakeup()).then_some(())
}

/// Sends copies of what names the function that the walk has just read. Returns false if the ring is full.
#[inline(always)]
fn describe(recipe: &Recipe, key: u64, room: &mut WalkRoom) -> bool {
    let (fields, record) = (&recipe.frames.function, &mut room.function.head);
    record.header = Header { kind: lifecycle::FUNCTION, ..room.stack.head.header };
    record.ids = room.stack.head.ids;
    (record.key, record.bias, record.build) = (key, recipe.bias, recipe.build.into());
    record.address = room.step.function_address;
    Address(&raw const room.step.function as u64).copy_to(&mut record.function);
    for (text, path) in record.texts.iter_mut().zip(fields.texts) {
        copy_text(text, path, field(&room.step.function, path.first));
    }
    record.table_address = field(&room.step.function, fields.table);
    let length = UserMemory.word_at(record.table_address, fields.table_length);
    let wanted = length.wrapping_add(fields.table_start.into()) as u32;
    let copied = match fields.table {
        NO_FIELD => 0,
        _ => UserAddress(record.table_address).copy_to(&mut room.function.tail, wanted),
    };
    let copied = opaque(copied.into(), length).min(TABLE_BYTES as u64);
    room.function.send(&RUNTIME_RECORDS, copied as usize, BPF_RB_NO_WAKEUP)
}

/// Copies a string object, whose length only the recorder can read. If the copy would reach a page that is not there, the
/// string ends before that page.
#[inline(always)]
fn copy_text(text: &mut Text, path: Path, pointer: u64) {
    (text.pointer_address, text.address) = (0, pointer);
    if path.second != NO_FIELD {
        text.pointer_address = pointer.wrapping_add(path.second.into());
        text.address = UserMemory.word_at(pointer, path.second);
    }
    let start = UserAddress(text.address);
    text.copied_bytes = start.copy_to(&mut text.bytes, TEXT_BYTES as u32).into();
    if text.copied_bytes == 0 {
        let in_page = PAGE_BYTES - start.0 % PAGE_BYTES;
        text.copied_bytes = start.copy_to(&mut text.bytes, in_page as u32).into();
    }
}
