//! Tables for SQL and data frames: blocks, and the stacks and scopes to join them with.

mod blocks;
mod csv;
mod joined;
mod parquet;

use std::io::{self, Write};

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
    type Fill = fn(&Selection<'_>, &mut dyn Rows) -> io::Result<()>;
    let (columns, fill): (_, Fill) = match table {
        Table::Blocks => (blocks::COLUMNS, blocks::fill),
        Table::Stacks => (joined::STACK_COLUMNS, joined::fill_stacks),
        Table::Scopes => (joined::SCOPE_COLUMNS, joined::fill_scopes),
    };
    let mut rows: Box<dyn Rows> = match format {
        TableFormat::Csv => Box::new(csv::Csv::new(columns, out)?),
        TableFormat::Parquet => Box::new(parquet::Parquet::new(columns, out)?),
    };
    fill(selection, &mut *rows)?;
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
