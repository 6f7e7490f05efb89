//! Pausing, keeping a request, and naming threads.

use kernspan_probe::control::Control;
use kernspan_probe::writer::Marker;
use kernspan_probe::{NameSite, process, writer};

use crate::{ambient, mirror};

/// Stops recording new markers, in the whole process, until [`resume`].
///
/// Markers that are already open end normally. A pause before `init()` applies to that session, and
/// forked children inherit it. Pauses do not nest. An ITT collector such as VTune is paused too.
pub fn pause() {
    process::change_control(Control::pause);
    mirror::set_paused(true);
}

/// Ends a [`pause`].
pub fn resume() {
    process::change_control(Control::resume);
    mirror::set_paused(false);
}

/// Tells the tail sampler (`--keep slow`) to keep all spans of the current request, however fast it
/// is.
///
/// For a marker that is not current, record the field `kernspan.keep` as true instead.
pub fn keep() {
    static NAMES: [NameSite; 2] = [NameSite::new(), NameSite::new()];
    if process::is_recording() && !process::control().is_paused() {
        let marker = Marker::new(NAMES[0].fixed("kernspan"), NAMES[1].fixed("kernspan.keep"));
        writer::instant(&Marker { ambient: ambient::current().as_ref(), ..marker });
    }
}

/// Names the calling thread, here and in ITT. Its outermost markers get the attribute `thread.name`.
///
/// ```
/// std::thread::spawn(|| kernspan::name_thread("decoder"));
/// ```
pub fn name_thread(name: &str) {
    writer::name_thread(name.as_bytes());
    mirror::name_thread(name.as_bytes());
}
