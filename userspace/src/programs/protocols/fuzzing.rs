//! Checks what must hold for any bytes, for the fuzz targets and the property tests.

use perfweave_abi::socket::PAYLOAD_BYTES;

use super::conversation::{Conversation, Protocol};
use super::label::LABEL_BYTES;
use super::message::{Message, big_endian};
use super::statements::BYTES_LIMIT;

/// Feeds one conversation with the pieces of `bytes`. Each piece starts with a byte that says how it is fed, and with
/// two bytes of length.
pub fn fuzz(mut bytes: &[u8]) {
    let mut conversation = Conversation::default();
    while let Some(&[mode, high, low]) = bytes.split_off(..3) {
        let length = (big_endian(&[high, low]) % (PAYLOAD_BYTES + 1)).min(bytes.len());
        let piece = bytes.split_off(..length).unwrap_or_default();
        let amount = usize::from(mode >> 2);
        match mode & 3 {
            0 => drop(checked_read(&mut conversation, piece, length)),
            1 => drop(checked_read(&mut conversation, piece, length + amount.pow(3))),
            2 => drop(read_in_steps(&mut conversation, piece, length, amount + 1)),
            _ if amount == 63 => conversation.forget_statements(),
            _ => conversation.note_reply(&piece[..length.min(16)]),
        }
        assert!(conversation.bytes() <= BYTES_LIMIT);
    }
}

/// Feeds `prefix` as a server would that reads `step` bytes at a time. The last read takes the rest of `sent_bytes`.
pub fn read_in_steps(
    conversation: &mut Conversation,
    prefix: &[u8],
    sent_bytes: usize,
    step: usize,
) -> Message {
    (step..prefix.len())
        .step_by(step)
        .map(|end| checked_read(conversation, &prefix[..end], end))
        .find(|message| *message != Message::NeedsMore)
        .unwrap_or_else(|| checked_read(conversation, prefix, sent_bytes))
}

pub fn checked_read(conversation: &mut Conversation, prefix: &[u8], sent_bytes: usize) -> Message {
    let before = conversation.protocol;
    let message = conversation.read(prefix, sent_bytes);
    match &message {
        Message::NeedsMore => assert!(prefix.len() == sent_bytes && prefix.len() < PAYLOAD_BYTES),
        Message::Unknown => assert!(before.is_none()),
        Message::TlsHello | Message::Encrypted | Message::OneWay => {}
        _ if before == Some(Protocol::Tls) => panic!("a TLS connection gave {message:?}"),
        Message::Malformed => assert!(before.is_some()),
        Message::Request { label, .. } => {
            assert!((1..=LABEL_BYTES).contains(&label.len()));
            assert!(
                str::from_utf8(label).is_ok_and(|text| !text.contains(char::is_control)),
                "{label:?}"
            );
        }
        _ => {}
    }
    message
}
