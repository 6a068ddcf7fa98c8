//! Finds the unwind rules at an address, in whichever of a binary's two tables has them.

use gimli::{
    BaseAddresses, Encoding, Expression, FrameDescriptionEntry, LittleEndian, UnwindContext,
    UnwindExpression, UnwindTableRow,
};

use super::debug_frame::DebugFrame;
use super::eh_frame::{EhFrame, Slice};

pub struct Rules {
    pub eh_frame: Option<EhFrame>,
    pub debug_frame: Option<DebugFrame>,
}

/// The rules at one address.
pub struct Row<'a> {
    pub rules: &'a UnwindTableRow<usize>,
    /// The entry of the function that the address is in.
    pub entry: FrameDescriptionEntry<Slice<'a>>,
    section: &'a [u8],
}

impl Rules {
    /// Fails with `NoUnwindInfoForAddress` if neither table describes `address`.
    pub fn row_at<'a>(
        &'a self,
        context: &'a mut UnwindContext<usize>,
        address: u64,
    ) -> gimli::Result<Row<'a>> {
        const UNDESCRIBED: gimli::Error = gimli::Error::NoUnwindInfoForAddress;
        if let Some(table) = &self.eh_frame {
            match table.entry_at(address) {
                Err(UNDESCRIBED) => {}
                entry => {
                    let entry = entry?;
                    let rules = table.row_at(&entry, context, address)?;
                    return Ok(Row { rules, entry, section: table.entries() });
                }
            }
        }
        let table = self.debug_frame.as_ref().ok_or(UNDESCRIBED)?;
        let (entry, bases) =
            (table.entry_at(address).ok_or(UNDESCRIBED)?, BaseAddresses::default());
        let rules = entry.unwind_info_for_address(&table.section(), &bases, context, address)?;
        Ok(Row { rules, entry, section: &table.entries })
    }
}

impl<'a> Row<'a> {
    pub fn expression(
        &self,
        UnwindExpression { offset, length }: UnwindExpression<usize>,
    ) -> Option<(Expression<Slice<'a>>, Encoding)> {
        let code = self.section.get(offset..)?.get(..length)?;
        Some((Expression(Slice::new(code, LittleEndian)), self.entry.cie().encoding()))
    }
}
