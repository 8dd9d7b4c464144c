//! Runs a filter over a stream of cells, holding none of them.
//!
//! A condition needs to see the whole row before it can pass its first cell. Buffering the
//! row would put a limit on rows that a filter cuts down, so the reader instead offers the
//! row once for each condition, and then once more for the result.

use super::Filter;
use super::node::{Copies, Input, Node, Skip};
use crate::{Cell, Result, RowSink, Schema};

pub struct Evaluator {
    root: Node,
    copies: Copies,
    labels: Vec<String>,
    probing: bool,
}

impl Evaluator {
    /// Fails if the filter names a family that `schema` lacks. `seed` drives row sampling.
    pub fn new(filter: &Filter, schema: &Schema, seed: u64) -> Result<Self> {
        let mut labels = Vec::new();
        let root = Node::new(filter, schema, &mut labels, &mut { seed })?;
        Ok(Self { root, copies: Copies::default(), labels, probing: false })
    }

    pub fn start_row(&mut self) {
        self.root.reset(true);
        self.probing = self.root.start_probe();
    }

    /// Whether this pass only decides a condition, so that another must follow.
    pub fn is_probing(&self) -> bool {
        self.probing
    }

    /// Ends a probing pass. The reader goes back to the row's first cell.
    pub fn restart_row(&mut self) {
        self.root.reset(false);
        self.probing = self.root.start_probe();
    }

    /// Passes the filter's output for one cell to `sink`. Returns how many cells that was,
    /// and what the reader may leave out next. `column` differs from one column to the next.
    #[inline]
    pub fn offer(
        &mut self,
        cell: Cell<'_>,
        column: u64,
        sink: &mut impl RowSink,
    ) -> Result<(usize, Skip)> {
        if let Node::PassAll = self.root {
            return sink.cell(&cell).map(|()| (1, Skip::Nothing));
        }
        self.copies.start();
        let skip = self.root.apply(&Input { cell, column }, &mut self.copies, 0);
        if self.probing {
            return Ok((0, skip));
        }
        let Copies { passed, sunk } = &self.copies;
        for copy in passed.iter().chain(sunk) {
            let label = copy.label.map(|label| self.labels[label].as_str());
            sink.cell(&Cell { value: copy.value(&cell), label, ..cell })?;
        }
        Ok((passed.len() + sunk.len(), skip))
    }
}
