//! Every way to name a marker. It is built with the optimisations that could lose their list.

#![forbid(unsafe_code)]
#![deny(warnings)]

use kernspan::{Domain, Member, batch, counter, event, handoff, names, span, task};

kernspan::domain!(PHASES = "app::phases");
#[cfg(any())]
kernspan::domain!(ABSENT = NO_SUCH_CONSTANT);

const OWN: &str = "own constant";
static STATIC: &str = "own static";

mod ops {
    kernspan::domain!(pub OPS = concat!("app", "::op"));
}

trait Layer {
    const NAME: &str;
    fn run() {
        let _op = task!(ops::OPS, Self::NAME);
        let _op = task!(ops::OPS, "in a generic");
    }
}

impl Layer for () {
    const NAME: &str = "of a type";
}

macro_rules! wrapped {
    ($name:expr) => {
        task!(PHASES, $name)
    };
}

#[kernspan::instrument(ops::OPS)]
fn attention(domain: &Domain, name: &str) {
    kernspan::domain!(LOCAL = "app::local");
    const INNER: &str = "local constant";
    drop((task!(LOCAL, INNER), task!(domain, "of a variable domain"), task!(LOCAL, name)));
}

fn main() {
    let request = span!(PHASES, "request \x1b\t");
    let member = Member::queued(&PHASES, &request);
    let _step = batch!(members: [&member], PHASES, names::DECODE);
    drop((handoff!(parent: None, PHASES, OWN), task!(PHASES, STATIC), wrapped!(concat!("a", 1))));
    event!(PHASES, "first token");
    counter!(PHASES, "depth", 1);
    attention(&PHASES, "made at run time");
    <()>::run();
    if false {
        let _never = task!(PHASES, "never reached");
    }
}
