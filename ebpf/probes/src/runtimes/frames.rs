//! Walks an interpreter's frames. A function's names are copied the first time that it is met, since the process may have
//! freed them, or may be gone, by the time that the recorder could read them.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use perfweave_abi::lifecycle::{self, Header, Ids};
use perfweave_abi::runtime::{
    DESCRIBED_ENTRIES, FRAMES_LIMIT, Frame, NO_FIELD, Path, Recipe, Source, TABLE_BYTES,
    TEXT_BYTES, THREAD_ENTRIES, Text, field,
};

use crate::kernel::{Address, UserAddress, UserMemory, now_ns, opaque};
use crate::maps::{DESCRIBED, RUNTIME_RECORDS, THREAD_STATES, WalkRoom, in_walk_room};
use crate::output::runtimes_wakeup;

/// No page is smaller than this.
const PAGE_BYTES: u64 = 4096;

#[inline(always)]
pub fn report(header: Header, ids: Ids, recipe: &Recipe) -> Option<()> {
    let last_state = THREAD_STATES.get(ids.tid % THREAD_ENTRIES)?;
    // A sample can interrupt the walk at a block's end, so each has a room of its own.
    in_walk_room(2 * header.cpu + u32::from(header.kind == lifecycle::WALK_AT_SAMPLE), |room| {
        (room.stack.head.header, room.stack.head.ids) = (header, ids);
        let (mut state, thread_pointer) =
            (last_state.get(), Address::current_task().thread_pointer());
        room.step.next = recipe.innermost_frame(&UserMemory, ids, thread_pointer, &mut state);
        last_state.set(state);
        room.stack.head.lock = recipe.lock_of(&UserMemory, state);
        let frames = walk(recipe, room);
        (room.stack.head.is_whole, room.stack.head.end_ns) =
            ((room.step.next == 0).into(), now_ns());
        let frames = opaque(frames as u64, room.step.next).min(FRAMES_LIMIT as u64) as usize;
        room.stack.send(&RUNTIME_RECORDS, frames * size_of::<Frame>(), runtimes_wakeup());
    })
}

/// Reads the frames into the room, and returns how many there are.
#[inline(always)]
fn walk(recipe: &Recipe, room: &mut WalkRoom) -> usize {
    for count in 0..FRAMES_LIMIT {
        let Some(frame) = recipe.frames.read_frame(&UserMemory, &mut room.step) else {
            return count;
        };
        room.stack.tail[count] = frame;
        if let Some(described) = DESCRIBED.get(frame.key as u32 % DESCRIBED_ENTRIES)
            && frame.key != 0
            && described.get() != frame.key
            && describe(recipe, frame.key, room)
        {
            described.set(room.function.head.key);
        }
    }
    FRAMES_LIMIT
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
