//! Tables for SQL and data frames: blocks, and the stacks and scopes to join them with.

mod blocks;
mod csv;
mod dataset;
mod figures;
mod joined;
mod parquet;

use std::io::{self, Write};

pub use self::dataset::{Contribution, DatasetTable, Partition};
use super::{Result, Selection};

/// One of the tables that an export is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    /// One row for each block.
    Blocks,
    /// One row for each frame of each block's stack.
    Stacks,
    /// One row for each time that a thread was in a scope.
    Scopes,
}

impl Table {
    fn columns(self) -> &'static [Column] {
        match self {
            Self::Blocks => blocks::COLUMNS,
            Self::Stacks => joined::STACK_COLUMNS,
            Self::Scopes => joined::SCOPE_COLUMNS,
        }
    }

    fn fill(self, selection: &Selection<'_>, rows: &mut dyn Rows) -> io::Result<()> {
        match self {
            Self::Blocks => blocks::fill(selection, rows),
            Self::Stacks => joined::fill_stacks(selection, rows),
            Self::Scopes => joined::fill_scopes(selection, rows),
        }
    }
}

/// How a table is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableFormat {
    /// RFC 4180 text with a header.
    Csv,
    /// Parquet, compressed with zstd.
    Parquet,
}

/// Writes one table.
pub fn table(
    selection: &Selection<'_>,
    table: Table,
    format: TableFormat,
    out: &mut (dyn Write + Send),
) -> Result<()> {
    selection.require_blocks(false)?;
    let columns = table.columns();
    let mut rows: Box<dyn Rows> = match format {
        TableFormat::Csv => Box::new(csv::Csv::new(columns, out)?),
        TableFormat::Parquet => Box::new(parquet::Parquet::new(columns, out)?),
    };
    table.fill(selection, &mut *rows)?;
    Ok(rows.finish()?)
}

type Column = (&'static str, Type);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Type {
    /// Signed, so that SQL can subtract one from another.
    Integer,
    /// Unsigned, since a pointer may need all 64 bits.
    Pointer,
    Boolean,
    Text,
}

#[derive(Clone, Copy)]
enum Cell<'a> {
    Null,
    Number(u64),
    Boolean(bool),
    Text(&'a str),
}

trait Rows {
    /// Takes a cell for each column.
    fn push(&mut self, row: &[Cell<'_>]) -> io::Result<()>;

    fn finish(self: Box<Self>) -> io::Result<()>;
}

fn number(number: Option<impl Into<u64>>) -> Cell<'static> {
    number.map_or(Cell::Null, |number| Cell::Number(number.into()))
}

fn text(text: Option<&str>) -> Cell<'_> {
    text.map_or(Cell::Null, Cell::Text)
}
