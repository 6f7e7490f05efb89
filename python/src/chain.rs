//! The chain of a context's tasks, from the innermost outwards, and which of them can still be a
//! parent. A *context* here is a `contextvars.Context`, and a task's *home* is the context in which
//! it began.
//!
//! Python copies contexts freely, so a context can hold a task that has ended. Work that was started
//! in the background keeps that task as its parent. The context in which the task began does not,
//! and nor does a timer or an I/O callback, which may bring the next request.

use crate::task::{Link, TaskRef, Visibility};

#[inline(always)]
pub fn address(link: &Link) -> usize {
    link.as_ref().map_or(0, TaskRef::address)
}

/// `link`, and the tasks around it.
pub fn outwards(link: Link) -> impl Iterator<Item = TaskRef> {
    std::iter::successors(link, |task| task.copy_of_previous())
}

/// The context that is running, as far as it decides which tasks are visible.
#[derive(Clone, Copy, Default)]
pub struct RunningContext {
    /// Tells an asyncio task's context, or a pool's job, from all others that are alive.
    pub context: usize,
    /// In a timer, or in a callback for I/O or a signal.
    pub in_callback: bool,
    pub in_generator: bool,
}

impl RunningContext {
    #[inline(always)]
    pub fn skips(self, task: &TaskRef) -> bool {
        match task.visibility.get() {
            Visibility::Suspended => !(self.in_generator && task.is_open()),
            Visibility::Abandoned if task.home.get() == self.context => true,
            _ => self.in_callback && !task.is_open(),
        }
    }

    /// The first task from `link` outwards that can be a parent here.
    #[inline(always)]
    pub fn resolve(self, mut link: Link) -> Link {
        while let Some(task) = link.as_ref().filter(|task| self.skips(task)) {
            link = task.copy_of_previous();
        }
        link
    }

    /// Drops from `link` what can never again be a parent here.
    #[inline(always)]
    pub fn prune(self, link: Link) -> Link {
        Self { in_generator: true, ..self }.resolve(link)
    }

    /// Whether `link` would resolve to `task`, were that one not skipped.
    #[inline(always)]
    pub fn leads_to(self, link: &Link, task: &TaskRef) -> bool {
        let is_it = |other: &TaskRef| other.address() == task.address();
        let first = || outwards(link.clone()).find(|other| is_it(other) || !self.skips(other));
        link.as_ref().is_some_and(is_it) || first().as_ref().is_some_and(is_it)
    }
}

/// The tasks from `link` outwards that lie inside `task`. None if that is not around them.
pub fn inside(link: Link, task: &TaskRef) -> Vec<TaskRef> {
    let depth = outwards(link.clone()).position(|other| other.address() == task.address());
    outwards(link).take(depth.unwrap_or(0)).collect()
}
