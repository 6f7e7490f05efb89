//! The macros that users write.

/// Declares a [`Domain`](crate::Domain) as a static.
///
/// Name domains `<project>::phases[::<device>::<name>]` and `<project>::op[::<device>]`.
///
/// ```
/// kernspan::domain!(pub OPS = "llm::op::gpu");
/// assert_eq!(OPS.name(), "llm::op::gpu");
/// ```
#[macro_export]
macro_rules! domain {
    ($(#[$attribute:meta])* $visibility:vis $static:ident = $name:expr $(,)?) => {
        $(#[$attribute])*
        $visibility static $static: $crate::Domain = {
            $crate::__list!(domain $name);
            $crate::__private::new_domain($name)
        };
    };
}

/// Begins a marker that is current on this thread until its [`Task`](crate::Task) is dropped.
///
/// It takes a domain, a name and any fields. The name is a literal, or any `&str` or `String`. A
/// field is `key = value`, where the key is an identifier (dots are allowed), a string literal, or
/// a `{CONSTANT}`. The value is a [`FieldValue`](crate::FieldValue), or any value after a `%` for its
/// `Display` or a `?` for its `Debug`. A variable alone is short for `variable = variable`. While
/// tracing is off, the name, the fields and the parent are not evaluated.
///
/// ```
/// # kernspan::domain!(OPS = "llm::op::gpu");
/// # let (layer, header) = (3, "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01");
/// let _op = kernspan::task!(OPS, "matmul", rows = 16, gen_ai.request.model = "minilm");
/// let _op = kernspan::task!(OPS, format!("layer {layer}"), layer);
/// let _op = kernspan::task!(OPS, "softmax", shape = [1, 16, 384], axes = ?1..3, %header);
///
/// let remote: Option<kernspan::SpanContext> = header.parse().ok();
/// let _request = kernspan::task!(parent: remote, OPS, "request");
/// ```
#[macro_export]
macro_rules! task {
    ($domain:path, $name:literal $(,)?) => {{
        $crate::__list!(MARKER $domain, $name);
        $crate::__private::begin_literal_task(&$domain, $crate::__site!(), $name)
    }};
    ($($arguments:tt)*) => {
        $crate::__marker!([MARKER, begin_task, $crate::__private::skip_task], $crate::__private::TASK_OFF, $($arguments)*)
    };
}

/// Begins a [`Span`](crate::Span), which can move between threads. It takes what [`task!`] does.
///
/// ```
/// use kernspan::FutureExt;
/// # kernspan::domain!(PHASES = "llm::phases");
///
/// async fn serve() {
///     let span = kernspan::span!(PHASES, kernspan::names::DECODE, tokens = 16);
///     async { /* markers and kernels here are its children */ }.in_span(span).await;
/// }
/// ```
#[macro_export]
macro_rules! span {
    ($($arguments:tt)*) => {
        $crate::__marker!([MARKER, begin_span, $crate::__private::skip_span], $crate::__private::SPAN_OFF, $($arguments)*)
    };
}

/// Begins a [`Span`](crate::Span) for one inference that OpenVINO may run on a thread of its own.
/// It takes what [`task!`] does.
///
/// Begin it just before `infer` or `start_async`, and keep it until the result has come. If it is
/// the only hand-off that the inference can belong to, the inference becomes its child, with the
/// attribute `kernspan.inferred`. Otherwise the inference is a trace of its own, with a link to
/// each candidate. If nothing was submitted after all, call [`fail`](crate::Span::fail).
///
/// ```
/// # kernspan::domain!(PHASES = "llm::phases");
/// # fn infer() -> Result<(), String> { Ok(()) }
/// let handoff = kernspan::handoff!(PHASES, kernspan::names::INFERENCE);
/// let result = infer().inspect_err(|error| handoff.fail(error));
/// drop(handoff);
/// ```
#[macro_export]
macro_rules! handoff {
    ($($arguments:tt)*) => {
        $crate::__marker!([MARKER, begin_handoff, $crate::__private::skip_handoff], $crate::__private::SPAN_OFF, $($arguments)*)
    };
}

/// Begins a [`Task`](crate::Task) for one step that serves many requests, such as a batched forward
/// pass. `members:` is a collection or a cloneable iterator of [`&Member`](crate::Member). A
/// domain, a name and fields follow, as for [`task!`].
///
/// The step is a trace of its own, with its kernels, and links to each member. Each member's trace
/// gets a span of the same name and times that links back.
///
/// ```
/// # kernspan::domain!(PHASES = "llm::phases");
/// let request = kernspan::span!(PHASES, "request");
/// let running = vec![kernspan::Member::queued(&PHASES, &request)];
///
/// let _step = kernspan::batch!(members: &running, PHASES, "decode", size = running.len());
/// ```
#[macro_export]
macro_rules! batch {
    (members: $members:expr, $($arguments:tt)*) => {
        if $crate::__private::is_on() {
            $crate::__private::begin_step($members, || $crate::task!(parent: None, $($arguments)*))
        } else {
            $crate::__private::TASK_OFF
        }
    };
}

/// Sets a counter to a value: an integer or a float.
///
/// Counters go to ITT and into trace files. While tracing is off, the value is not evaluated.
///
/// ```
/// # kernspan::domain!(PHASES = "llm::phases");
/// # let queue = [1, 2];
/// kernspan::counter!(PHASES, "queue length", queue.len());
/// ```
#[macro_export]
macro_rules! counter {
    ($domain:path, $name:expr, $value:expr $(,)?) => {
        if $crate::__private::is_on() && $crate::__private::is_wanted(&$domain) {
            $crate::__list!(COUNTER $domain, $name);
            $crate::__private::sample(&$domain, $crate::__name!($name), $value)
        }
    };
}

/// Adds an event to the current marker. It takes what [`task!`] does.
///
/// If the parent is not a current kernspan marker, the event becomes a span of zero duration under
/// that parent.
///
/// ```
/// # kernspan::domain!(PHASES = "llm::phases");
/// kernspan::event!(PHASES, "first token", id = 17);
/// ```
#[macro_export]
macro_rules! event {
    ($($arguments:tt)*) => {
        $crate::__marker!([EVENT, event, $crate::__private::skip_event], (), $($arguments)*)
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __marker {
    ($begin:tt, $off:expr, parent: None, $($rest:tt)*) => {
        $crate::__marker!($begin, $off, parent: ::core::option::Option::None::<$crate::SpanContext>, $($rest)*)
    };
    ($begin:tt, $off:expr, parent: $parent:expr, $($rest:tt)*) => {
        $crate::__marker!(@ $begin, $off, ::core::option::Option::Some(&$crate::__private::parent_context(&$parent)), $($rest)*)
    };
    ($begin:tt, $off:expr, $($rest:tt)*) => {
        $crate::__marker!(@ $begin, $off, ::core::option::Option::None, $($rest)*)
    };
    (@ [$kind:ident, $begin:ident, $skip:expr], $off:expr, $parent:expr, $domain:path, $name:expr
        $(, $($fields:tt)*)?) => {
        if !$crate::__private::is_on() {
            $off
        } else if $crate::__private::is_wanted(&$domain) {
            $crate::__list!($kind $domain, $name);
            $crate::__private::$begin(
                &$domain,
                $crate::__name!($name),
                &$crate::__fields!([] $(, $($fields)*)?),
                $parent,
            )
        } else {
            $skip($parent)
        }
    };
}

/// Makes an array of the fields after the brackets, which hold those that are done.
#[doc(hidden)]
#[macro_export]
macro_rules! __fields {
    // With no `%` or `?` ahead, the rest takes no recursion.
    ([$($done:expr),*] $(, $($key:tt).+ $(= $value:expr)?)* $(,)?) => {
        [$($done,)* $($crate::__field!($($key).+ $(= $value)?)),*]
    };
    ($done:tt, % $($key:tt).+ $(, $($rest:tt)*)?) => {
        $crate::__fields!($done, $($key).+ = % $($key).+ $(, $($rest)*)?)
    };
    ($done:tt, ? $($key:tt).+ $(, $($rest:tt)*)?) => {
        $crate::__fields!($done, $($key).+ = ? $($key).+ $(, $($rest)*)?)
    };
    ($done:tt, $($key:tt).+ = % $value:expr $(, $($rest:tt)*)?) => {
        $crate::__fields!($done, $($key).+ = ::core::format_args!("{}", $value) $(, $($rest)*)?)
    };
    ($done:tt, $($key:tt).+ = ? $value:expr $(, $($rest:tt)*)?) => {
        $crate::__fields!($done, $($key).+ = ::core::format_args!("{:?}", $value) $(, $($rest)*)?)
    };
    ([$($done:expr),*], $($key:tt).+ $(= $value:expr)?, $($rest:tt)*) => {
        $crate::__fields!([$($done,)* $crate::__field!($($key).+ $(= $value)?)], $($rest)*)
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __field {
    ($($key:tt).+ = $value:expr) => {(
        $crate::__key!($($key).+),
        $crate::__private::field_value(&$value, &mut $crate::__private::Scratch::new()),
    )};
    ($($key:tt).+) => {
        $crate::__field!($($key).+ = $($key).+)
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __site {
    () => {{
        static SITE: $crate::__private::NameSite = $crate::__private::NameSite::new();
        &SITE
    }};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __name {
    ($name:literal) => {
        $crate::__site!().fixed($name)
    };
    ($name:expr) => {
        $crate::__site!().varying(::core::convert::AsRef::<str>::as_ref(&$name))
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __key {
    ($key:literal) => {
        $crate::__site!().fixed($key)
    };
    ({ $constant:expr }) => {
        $crate::__site!().varying($constant)
    };
    ($first:ident $(. $rest:ident)*) => {
        $crate::__site!().fixed(const {
            $crate::__private::unraw(::core::concat!(::core::stringify!($first) $(, ".", ::core::stringify!($rest))*))
        })
    };
}
