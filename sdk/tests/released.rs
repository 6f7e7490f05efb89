//! What `scripts/check-api` cannot see of the released interface: the forms that the macros take,
//! and the types behind the sealed traits. Only add to this file.

#![cfg(feature = "macros")]

use std::borrow::Cow;
use std::cell::Cell;
use std::num::ParseIntError;
use std::rc::Rc;
use std::sync::Arc;

use kernspan::{FieldValue, Member, Parent, Span, SpanContext, Task, names};
use kernspan::{batch, counter, event, handoff, span, task};

mod domains {
    kernspan::domain!(
        /// It may have attributes, a visibility and a trailing comma.
        pub OPS = "released::op",
    );
}
kernspan::domain!(PHASES = "released::phases");

macro_rules! implement {
    ($trait:path: $($type:ty),*) => {
        const _: () = {
            const fn holds<T: $trait + ?Sized>() {}
            $(holds::<$type>();)*
        };
    };
}
implement!(FieldValue: bool, f32, f64, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
implement!(FieldValue: str, String, Box<str>, Rc<str>, Arc<str>, Cow<str>, &&str, &mut u8);
implement!(Parent: SpanContext, Span, Task, Member, &Span, Option<&Task>, &Option<SpanContext>);

#[kernspan::instrument(PHASES, name = names::PREPROCESS, fields(bytes = text.len(), text), err)]
fn parse(text: &str) -> Result<u32, ParseIntError> {
    text.parse()
}

#[kernspan::instrument(domains::OPS)]
async fn later() {}

#[test]
fn every_released_form_compiles_and_evaluates_nothing_while_tracing_is_off() {
    const KEY: &str = "key";
    let (layer, evaluated) = (1, Cell::new(0));
    let counted = || evaluated.replace(evaluated.get() + 1);

    let root: Span = span!(parent: None, PHASES, names::INFERENCE);
    let _: Span = handoff!(parent: root, PHASES, "hand-off", n = counted());
    let _: Task = task!(domains::OPS, format!("layer {}", counted()), layer,);
    let _: Task =
        task!(parent: &root, PHASES, "keys", a.b = 1, "c d" = 2.0, { KEY } = "e", r#type = true);
    let members = vec![Member::queued(&PHASES, &root)];
    let _: Task = batch!(members: &members, PHASES, "step", size = counted());
    let _: Task = batch!(members: members.iter().take(1), PHASES, "step");
    event!(PHASES, "event", n = counted());
    event!(parent: root, PHASES, "event");
    counter!(PHASES, "counter", counted(),);
    drop(later());

    assert_eq!((parse("7"), evaluated.get()), (Ok(7), 0));
}
