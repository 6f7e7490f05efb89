//! Finds the untraced processes on a card.

use kernspan_model::Value;

use super::card::Card;

/// After so many looks with no news, a process no longer counts as busy.
const PATIENCE: u32 = 5;

/// An untraced process that runs kernels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Busy {
    /// `None` if the driver's ids are those of another PID namespace, as in most containers.
    pub pid: Option<u32>,
    /// Empty if it is not known.
    pub name: String,
}

#[derive(Default)]
pub(super) struct Others {
    busy: Vec<u32>,
    looks_without_news: u32,
}

impl Others {
    /// How many there are, and the busiest. `users` are the traced processes that have given it work.
    pub fn read(
        &mut self,
        card: &mut dyn Card,
        users: &[u32],
        traced: &[u32],
    ) -> Option<(Value, Option<Busy>)> {
        let all = card.processes()?;
        let is_other = |pid: &&u32| !traced.contains(pid) && **pid != std::process::id();
        let are_ids_ours = users.iter().any(|pid| all.contains(pid));
        let count = match are_ids_ours {
            true => all.iter().filter(is_other).count(),
            false => all.len().saturating_sub(users.len()),
        };
        // It takes NVML 2 ms, so it is not asked while the card is ours alone.
        match (count > 0).then(|| card.busy_processes()).flatten() {
            Some(busy) => (self.busy, self.looks_without_news) = (busy, 0),
            None if count == 0 || self.looks_without_news >= PATIENCE => self.busy.clear(),
            None => self.looks_without_news += 1,
        }
        let busy = match are_ids_ours {
            true => self.busy.iter().filter(|pid| all.contains(pid)).find(is_other).map(|pid| {
                let name = std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
                Busy { pid: Some(*pid), name: String::from_utf8_lossy(&name).trim_end().to_owned() }
            }),
            false => {
                (self.busy.len() > users.len()).then(|| Busy { pid: None, name: String::new() })
            }
        };
        Some((Value::Int(count as i64), busy))
    }
}

#[cfg(test)]
mod tests {
    use kernspan_model::card::Gauge;

    use super::*;

    struct Listed(&'static [u32], Option<&'static [u32]>);

    impl Card for Listed {
        fn read(&mut self, _: Gauge) -> Option<Value> {
            None
        }

        fn processes(&mut self) -> Option<Vec<u32>> {
            Some(self.0.to_vec())
        }

        fn busy_processes(&mut self) -> Option<Vec<u32>> {
            self.1.map(Vec::from)
        }
    }

    #[test]
    fn only_an_untraced_process_is_named_and_only_by_an_id_of_our_namespace() {
        let mut others = Others::default();
        for (all, busy, count, pid) in [
            (&[10, 11][..], Some(&[10, 11][..]), 0, None),
            (&[10, 20], Some(&[10]), 1, None),
            (&[10, 20], Some(&[10, 20]), 1, Some(Some(20))),
            (&[10, 20], None, 1, Some(Some(20))),
            (&[10, 30], None, 1, None),
            // In a container, 910 is our process 10.
            (&[910], Some(&[910]), 0, None),
            (&[910, 920], Some(&[910]), 1, None),
            (&[910, 920], Some(&[910, 920]), 1, Some(None)),
        ] {
            let (found, busy) = others.read(&mut Listed(all, busy), &[10], &[10, 11]).unwrap();
            assert_eq!((found, busy.map(|it| it.pid)), (Value::Int(count), pid), "{all:?}");
        }
    }
}
