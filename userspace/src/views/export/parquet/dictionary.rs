//! Writes a column whose rows refer to a small table of values.
//!
//! The parquet crate's dictionary encoder would hash and compare each row's value. This module does that only once for
//! each value in the table, and gives the crate finished pages.

use std::io::Write;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use prost::encoding::encode_varint;
use rustc_hash::FxHashMap;

const ZSTD_LEVEL: i32 = 1;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Cell {
    Text(String),
    Number(u32),
}

pub struct DictionaryColumn {
    /// The distinct values, in Parquet's plain encoding.
    values: Vec<u8>,
    value_count: u32,
    /// For each place in the table, the index of its value in `values`, or `None` for a null.
    indices: Vec<Option<u32>>,
    /// Which rows are not null, in Parquet's hybrid encoding of runs and packed bits.
    presence: Vec<u8>,
    /// The value index of each row that is not null, in the same hybrid encoding.
    cells: Vec<u8>,
}

impl DictionaryColumn {
    pub fn new(table: impl Iterator<Item = Option<Cell>>) -> Self {
        let (mut values, mut known) = (Vec::new(), FxHashMap::default());
        let mut index_of = |cell: Cell| {
            let next_index = known.len() as u32;
            *known.entry(cell).or_insert_with_key(|cell| {
                let (number, text) = match cell {
                    Cell::Text(text) => (text.len() as u32, text.as_bytes()),
                    &Cell::Number(number) => (number, &[][..]),
                };
                values.extend(number.to_le_bytes().iter().chain(text));
                next_index
            })
        };
        let indices = table.map(|cell| cell.map(&mut index_of)).collect();
        let (value_count, presence, cells) = (known.len() as u32, Vec::new(), Vec::new());
        Self { values, value_count, indices, presence, cells }
    }

    fn index_bits(&self) -> u32 {
        self.value_count.next_power_of_two().ilog2().max(1)
    }

    /// Adds `count` rows that have the value at `place` in the table.
    pub fn add_run(&mut self, place: usize, count: usize) {
        let (index, index_bytes) = (self.indices[place], self.index_bits().div_ceil(8) as usize);
        let run = |out: &mut Vec<u8>, value: &[u8]| {
            encode_varint((count as u64) << 1, out);
            out.extend(value);
        };
        if count > 0 {
            run(&mut self.presence, &[index.is_some().into()]);
            index.inspect(|index| run(&mut self.cells, &index.to_le_bytes()[..index_bytes]));
        }
    }

    /// Sets all the rows at once. `places` has each row's place in the table.
    pub fn set_rows(&mut self, places: &[u32]) {
        if self.indices.iter().all(|index| *index == self.indices[0]) {
            return self.add_run(0, places.len());
        }
        let (mut indices, mut present) = (vec![0; places.len() + 1], 0);
        encode_varint((places.len().div_ceil(8) as u64) << 1 | 1, &mut self.presence);
        for group in places.chunks(8) {
            let mut bits = 0;
            // This loop avoids branching on whether a row is null, because such a branch could not be predicted.
            for (bit, &place) in group.iter().enumerate() {
                let index = self.indices[place as usize];
                indices[present] = index.unwrap_or(0);
                present += usize::from(index.is_some());
                bits |= u8::from(index.is_some()) << bit;
            }
            self.presence.push(bits);
        }
        let index_bits = self.index_bits() as usize;
        encode_varint((present.div_ceil(8) as u64) << 1 | 1, &mut self.cells);
        let end = self.cells.len() + present.div_ceil(8) * index_bits;
        let (mut word, mut word_bits) = (0_u64, 0);
        for &index in &indices[..present] {
            (word, word_bits) = (word | u64::from(index) << word_bits, word_bits + index_bits);
            if word_bits >= 32 {
                self.cells.extend((word as u32).to_le_bytes());
                (word, word_bits) = (word >> 32, word_bits - 32);
            }
        }
        self.cells.extend(word.to_le_bytes());
        self.cells.resize(end, 0);
    }

    pub fn append_to(
        self,
        group: &mut SerializedRowGroupWriter<impl Write + Send>,
        column: ColumnDescPtr,
        rows: usize,
    ) -> Result<()> {
        let presence_bytes = (self.presence.len() as u32).to_le_bytes();
        let data =
            [&presence_bytes, &self.presence[..], &[self.index_bits() as u8], &self.cells].concat();
        let compressed = |bytes: &[u8]| zstd::bulk::compress(bytes, ZSTD_LEVEL).map(Bytes::from);
        let dictionary_page = Page::DictionaryPage {
            buf: compressed(&self.values)?,
            num_values: self.value_count,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        let data_page = Page::DataPage {
            buf: compressed(&data)?,
            num_values: rows as u32,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let mut chunk = TrackedWrite::new(Vec::new());
        let mut pages = SerializedPageWriter::new(&mut chunk);
        let first = pages.write_page(CompressedPage::new(dictionary_page, self.values.len()))?;
        let second = pages.write_page(CompressedPage::new(data_page, data.len()))?;
        let chunk = Bytes::from(chunk.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(Default::default()))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_num_values(rows as i64)
            .set_total_compressed_size(chunk.len() as i64)
            .set_total_uncompressed_size(
                (first.uncompressed_size + second.uncompressed_size) as i64,
            )
            .set_dictionary_page_offset(Some(first.offset as i64))
            .set_data_page_offset(second.offset as i64)
            .build()?;
        let closed = ColumnCloseResult {
            bytes_written: chunk.len() as u64,
            rows_written: rows as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        group.append_column(&chunk, closed)
    }
}
