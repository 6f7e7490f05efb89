//! Pausing, keeping a request, and naming threads.

use kernspan_probe::control::Control;
use kernspan_probe::writer::Marker;
use kernspan_probe::{NameSite, process, writer};

use crate::{ambient, mirror};

/// Records nothing that begins from now on, in the whole process, until [`resume`].
///
/// Markers that are open still end. A pause before `init()` holds for that session, and forked
/// children inherit it. Pauses do not nest. An ITT collector such as VTune is paused too.
pub fn pause() {
    process::change_control(Control::pause);
    mirror::set_paused(true);
}

/// Ends a [`pause`].
pub fn resume() {
    process::change_control(Control::resume);
    mirror::set_paused(false);
}

/// Under `--keep slow`, has the current request kept whole, however fast it is.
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
