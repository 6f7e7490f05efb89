//! Sums a window's kernels for each kind of step, and finds the kernel that has made steps slow.

use kernspan_model::Text;
use kernspan_model::window::SlowKernel;
use rustc_hash::FxHashMap;

use super::news::{Kernel, SizeClass, Timing};
use super::pace::Kind;

/// A kernel is named if it has this share of what all kernels gained, and of what their step did.
const LEAST_SHARE: f64 = 0.4;
/// It must also take so many times as long as it did.
const LEAST_FACTOR: f64 = 1.25;

/// The steps of one kind in one window.
#[derive(Default)]
pub(super) struct Profile {
    pub steps: u64,
    size: SizeClass,
    /// What one typically takes with no window.
    typical_ns: u64,
    length_ns: u64,
    kernel_ns: FxHashMap<Text, u64>,
}

/// A step has the kernels that its thread launched while it was being launched.
pub(super) fn profiles(
    steps: &[(Kind, Timing)],
    kernels: &mut [Kernel],
    typical_ns: impl Fn(&Kind) -> Option<u64>,
) -> FxHashMap<Kind, Profile> {
    kernels.sort_unstable_by_key(|it| (it.thread, it.launch_ns));
    let mut profiles = FxHashMap::<Kind, Profile>::default();
    for (kind, Timing { thread, host, device, .. }) in steps {
        let [first, end] = [host.0, host.1]
            .map(|ns| kernels.partition_point(|it| (it.thread, it.launch_ns) < (*thread, ns)));
        let Some(typical_ns) = typical_ns(kind).filter(|_| first < end) else { continue };
        let profile = profiles.entry(kind.clone()).or_default();
        (profile.steps, profile.size, profile.typical_ns) =
            (profile.steps + 1, kind.1, typical_ns.max(1));
        profile.length_ns += device.1 - device.0;
        for Kernel { name, ns, .. } in &kernels[first..end] {
            *profile.kernel_ns.entry(name.clone()).or_default() += ns;
        }
    }
    profiles
}

impl Profile {
    fn each(&self, ns: u64) -> f64 {
        ns as f64 / self.steps as f64
    }

    /// A baseline of another size class is scaled to this one's typical length.
    pub fn slow_kernel(&self, step: &Text, baseline: &Self, since: u64) -> Option<SlowKernel> {
        let scale = if self.size == baseline.size {
            1.0
        } else {
            self.typical_ns as f64 / baseline.typical_ns as f64
        };
        let before = |ns: u64| scale * baseline.each(ns);
        let sum_of_missing = |from: &Self, other: &Self| -> u64 {
            let missing = from.kernel_ns.iter().filter(|it| !other.kernel_ns.contains_key(it.0));
            missing.map(|(_, ns)| ns).sum()
        };
        // A library picks its kernels by shape, so new ones stand in for those that are gone.
        let (gone_ns, new_ns) = (sum_of_missing(baseline, self), sum_of_missing(self, baseline));
        let times = Vec::from_iter(self.kernel_ns.iter().map(|(name, ns)| {
            let replaced = || before(gone_ns) * *ns as f64 / new_ns.max(1) as f64;
            (
                name,
                self.each(*ns),
                baseline.kernel_ns.get(name).map_or_else(replaced, |it| before(*it)),
            )
        }));
        let gain = |(_, ns, typical_ns): &(_, f64, f64)| (ns - typical_ns).max(0.0);
        let most = times.iter().max_by(|a, b| gain(a).total_cmp(&gain(b)).then(a.0.cmp(b.0)))?;
        let of_step = self.each(self.length_ns) - before(baseline.length_ns);
        let least =
            times.iter().map(gain).sum::<f64>().max(of_step).max(self.typical_ns as f64 / 4.0);
        (gain(most) >= LEAST_SHARE * least && most.1 >= LEAST_FACTOR * most.2).then(|| SlowKernel {
            step: step.clone(),
            kernel: most.0.clone(),
            ns: most.1 as u64,
            typical_ns: most.2 as u64,
            since,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(typical_ns: u64, kernels: &[(&'static str, u64)]) -> Profile {
        let length_ns = kernels.iter().map(|(_, ns)| ns).sum();
        let kernel_ns = kernels.iter().map(|(name, ns)| ((*name).into(), *ns)).collect();
        Profile {
            steps: 1,
            size: SizeClass::new(typical_ns, false),
            typical_ns,
            length_ns,
            kernel_ns,
        }
    }

    #[test]
    fn only_a_kernel_that_explains_the_slowdown_is_named() {
        let baseline = profile(1_000, &[("gemm", 500), ("attention", 300), ("norm", 200)]);
        let named = |now: Profile| Some(now.slow_kernel(&"step".into(), &baseline, 0)?.kernel);
        let with = |gemm, norm| [gemm, ("attention", 300), ("norm", norm)];
        assert_eq!(named(profile(1_000, &with(("gemm", 510), 600))).unwrap(), "norm");
        assert_eq!(named(profile(1_000, &with(("other gemm", 510), 600))).unwrap(), "norm");
        assert_eq!(named(profile(1_000, &with(("slow gemm", 1_500), 200))).unwrap(), "slow gemm");
        assert_eq!(named(profile(1_000, &with(("gemm", 520), 210))), None);
        // A larger batch, and a host that launches slowly.
        let doubled = [("gemm", 1_000), ("attention", 600), ("norm", 400)];
        assert_eq!(named(profile(2_000, &doubled)), None);
        let starved = Profile { length_ns: 3_000, ..profile(1_000, &with(("gemm", 700), 200)) };
        assert_eq!(named(starved), None);
    }
}
