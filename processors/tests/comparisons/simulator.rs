//! A host thread and a device with in-order streams. Times are in microseconds.

use std::sync::Arc;

use kernspan_analysis::{Explanation, Question, Visitor, explain};
use kernspan_model::{Link, Span, Value};
use kernspan_probe::SpanContext;

pub const EPOCH: u64 = 1_700_000_000_000_000_000;
pub const CALL: u64 = 2;

#[derive(Default)]
pub struct Simulator {
    pub spans: Vec<Span>,
    pub now: u64,
    pub stream: usize,
    /// When each stream is done.
    pub done: [u64; 2],
    pub has_no_calls: bool,
    pub open: Vec<SpanContext>,
    last_id: u64,
}

/// From 0 up to `limit`, in no order.
pub fn noise(number: u64, limit: u64) -> u64 {
    let mixed = (number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) % limit
}

pub fn text(text: &str) -> Value {
    Value::Text(text.to_owned().into())
}

impl Simulator {
    pub fn context(&mut self) -> SpanContext {
        self.last_id += 1;
        let trace = self.open.last().map_or(u128::from(self.last_id) << 64, SpanContext::trace_id);
        SpanContext::new(trace, self.last_id, true)
    }

    pub fn push(&mut self, context: SpanContext, names: [&str; 2], time: [u64; 2]) -> &mut Span {
        let ([scope, name], [start, end]) =
            (names.map(kernspan_model::intern), time.map(|us| EPOCH + 1000 * us));
        let parent = self.open.last().map_or(0, |it| it.span);
        self.spans.push(Span {
            context,
            parent,
            scope,
            name,
            start,
            end,
            thread: 1,
            ..Span::default()
        });
        self.spans.last_mut().unwrap()
    }

    pub fn marker(&mut self, names: [&str; 2], body: impl FnOnce(&mut Self)) -> &mut Span {
        let (context, start) = (self.context(), self.now);
        self.open.push(context);
        body(self);
        self.open.pop();
        self.push(context, names, [start, self.now])
    }

    pub fn phase(&mut self, name: &str, body: impl FnOnce(&mut Self)) -> &mut Span {
        self.marker(["a::phases", name], body)
    }

    pub fn op(&mut self, name: &str, body: impl FnOnce(&mut Self)) -> &mut Span {
        self.marker(["a::op", name], body)
    }

    /// A trace of its own, wherever it is begun. Gives its id.
    pub fn root(&mut self, name: &str, body: impl FnOnce(&mut Self)) -> String {
        let outer = std::mem::take(&mut self.open);
        let trace = self.phase(name, body).context.trace_id();
        self.open = outer;
        format!("{trace:032x}")
    }

    /// A batch step that the open marker is a member of.
    pub fn step(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        let (start, member) = (self.now, *self.open.last().unwrap());
        self.root(name, body);
        let step = self.spans.last_mut().unwrap();
        step.links.push(Link::because("member", member));
        let (link, context) = (Link::because("step", step.context), self.context());
        self.push(context, ["kernspan.batch", name], [start, self.now]).links.push(link);
    }

    /// Sets an attribute of the span that ended last.
    pub fn set(&mut self, key: &'static str, value: Value) {
        self.spans.last_mut().unwrap().attributes.push((key.into(), value));
    }

    pub fn call(&mut self, name: &str, role: &str, end: u64) -> u64 {
        let (context, start) = (self.context(), std::mem::replace(&mut self.now, end));
        if !self.has_no_calls {
            self.push(context, ["kernspan.api", name], [start, end]);
            self.set("gpu.call", text(role));
            self.set("gpu.correlation_id", context.span.into());
        }
        context.span
    }

    fn work(&mut self, op: &str, name: &str, length: u64) {
        let launch = self.now;
        let correlation = self.call("launch", "launch", launch + CALL);
        let (start, context) = (self.now.max(self.done[self.stream]), self.context());
        self.done[self.stream] = start + length;
        self.push(context, ["kernspan.gpu", name], [start, start + length]).thread = 0;
        self.set("gpu.op", text(op));
        self.set("gpu.stream.id", (self.stream as u64).into());
        self.set("gpu.correlation_id", correlation.into());
        self.set("gpu.queue_delay_ns", (1000 * (start - launch)).into());
    }

    pub fn kernel(&mut self, name: &str, length: u64) {
        self.work("kernel", name, length);
    }

    pub fn copy(&mut self, length: u64) {
        self.work("copy", "copy H2D", length);
        self.set("gpu.bytes", (10_000 * length).into());
    }

    pub fn synchronize(&mut self) {
        self.call("synchronize", "wait", self.now.max(self.done[self.stream]) + CALL);
    }

    /// Work of another thread and trace, which takes none of this thread's time.
    pub fn neighbour(&mut self, stream: usize, length: u64) -> String {
        let (now, own) = (self.now, std::mem::replace(&mut self.stream, stream));
        let before = self.spans.len();
        self.now -= CALL;
        let trace = self.root("indexing", |it| it.kernel("embed", length));
        self.spans[before..].iter_mut().for_each(|span| span.thread *= 2);
        (self.now, self.stream) = (now, own);
        trace
    }

    pub fn read(&self, visit: &mut Visitor<'_>) -> Result<(), String> {
        let resource = Arc::default();
        for spans in self.spans.chunks(256) {
            visit(&resource, &Vec::from_iter(spans.iter().cloned().map(Box::new)));
        }
        Ok(())
    }

    pub fn ask(&self, question: Question) -> Result<Explanation, String> {
        explain(&question, &mut |visit| self.read(visit))
    }

    pub fn explain(&self, trace: &str) -> Explanation {
        self.ask(Question { trace: Some(trace.to_owned()), ..Question::default() }).unwrap()
    }
}
