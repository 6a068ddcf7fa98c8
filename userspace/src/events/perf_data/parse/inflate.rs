//! Decompresses the records of a compressed recording.
//!
//! The bodies of the compressed records form one zstd stream, and a record inside the stream may straddle two bodies.
//! The stream is inflated a piece at a time, so memory use does not depend on the compression ratio.

use std::io;

use bytes::{Buf, BytesMut};
use zstd::stream::raw::{Decoder, Operation};

use super::damage::Damage;
use super::fields::Fields;
use super::limit;
use super::stream::{CHUNK_BYTES, Frame, Peek, peek, take_frame};
use crate::events::perf_data::record::{HEADER_BYTES, kind};

pub struct Inflater {
    decoder: Decoder<'static>,
    input: BytesMut,
    output: BytesMut,
    /// The number of bytes inflated from the last record passed to `feed`.
    inflated_bytes: u64,
    /// Whether the decoder needs more input before it can produce more output.
    is_drained: bool,
    is_big_endian: bool,
}

impl Inflater {
    pub fn new(is_big_endian: bool) -> io::Result<Self> {
        let (decoder, (input, output)) = (Decoder::new()?, Default::default());
        Ok(Self { decoder, input, output, inflated_bytes: 0, is_drained: true, is_big_endian })
    }

    pub fn feed(&mut self, Frame { kind, mut bytes }: Frame) {
        bytes.advance(HEADER_BYTES);
        if kind == kind::COMPRESSED2 {
            // The body of this kind of record is a length, followed by the data and its padding.
            let length = Fields::new(&mut bytes, 0, self.is_big_endian).integer(8).unwrap_or(0);
            bytes.advance(bytes.len().min(8));
            bytes.truncate(length as usize);
        }
        (self.input, self.inflated_bytes, self.is_drained) = (bytes, 0, false);
    }

    pub fn is_mid_record(&self) -> bool {
        !self.output.is_empty()
    }

    #[inline]
    pub fn next_frame(&mut self, damage: &mut Damage) -> Option<Frame> {
        loop {
            match peek(&self.output, self.is_big_endian) {
                Peek::Record { kind, length } if length <= self.output.len() => {
                    return Some(take_frame(&mut self.output, kind, length, self.is_big_endian));
                }
                Peek::Garbage => self.discard_stream(damage),
                _ if self.is_drained => return None,
                _ => {
                    if self.inflate_piece().is_err() || self.inflated_bytes > limit::PAYLOAD_BYTES {
                        self.discard_stream(damage);
                    }
                }
            }
        }
    }

    fn inflate_piece(&mut self) -> io::Result<()> {
        let held = self.output.len();
        let room = (16 * self.input.len()).clamp(4096, CHUNK_BYTES);
        self.output.resize(held + room, 0);
        let status = self.decoder.run_on_buffers(&self.input, &mut self.output[held..])?;
        self.output.truncate(held + status.bytes_written);
        self.input.advance(status.bytes_read);
        self.inflated_bytes += status.bytes_written as u64;
        self.is_drained = self.input.is_empty() && status.bytes_written < room;
        Ok(())
    }

    /// Gives up on a damaged zstd stream. Later records can be read only if one of them begins a new zstd frame.
    fn discard_stream(&mut self, damage: &mut Damage) {
        damage.uninflatable += 1;
        let _ = self.decoder.reinit();
        self.output.clear();
        self.is_drained = true;
    }
}
