//! Spans that can be read more than once.

use std::sync::Arc;

use kernspan_model::{Resource, Span};
use rustc_hash::FxHashMap;

use super::node::Node;
use kernspan_model::{ProcessKey, Processes};

/// Takes some spans of one process.
pub type Visitor<'a> = dyn FnMut(&Arc<Resource>, &[Box<Span>]) + 'a;
/// Gives all spans to a visitor, the same each time that it is called, or says why it cannot.
pub type Reader<'a> = dyn FnMut(&mut Visitor<'_>) -> Result<(), String> + 'a;

pub trait Source {
    fn scan(&mut self, visit: &mut dyn FnMut(&Node)) -> Result<(), String>;
    /// The processes that a scan has met, by their numbers.
    fn processes(&self) -> &FxHashMap<u32, Arc<ProcessKey>>;
}

pub struct Spans<'a, 'b> {
    read: &'a mut Reader<'b>,
    size_field: Option<&'a str>,
    numbering: Processes,
    processes: FxHashMap<u32, Arc<ProcessKey>>,
}

impl<'a, 'b> Spans<'a, 'b> {
    pub fn new(read: &'a mut Reader<'b>, size_field: Option<&'a str>) -> Self {
        Self { read, size_field, numbering: Processes::default(), processes: FxHashMap::default() }
    }
}

impl Source for Spans<'_, '_> {
    fn scan(&mut self, visit: &mut dyn FnMut(&Node)) -> Result<(), String> {
        (self.read)(&mut |resource, spans| {
            let process = self.numbering.of(resource);
            let nodes = spans.iter().filter_map(|span| Node::of(&process, span, self.size_field));
            nodes.for_each(|node| visit(&node));
            self.processes.insert(process.number, process);
        })
    }

    fn processes(&self) -> &FxHashMap<u32, Arc<ProcessKey>> {
        &self.processes
    }
}
