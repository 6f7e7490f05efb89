//! What is usual for a size, by methods that a few outliers do not move.

/// A line is fitted to at most so many points, since the fit takes the square of their number.
const MAX_POINTS: usize = 101;

/// The value that `share` of them do not exceed, or zero if there are none.
pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    let place = values.len().saturating_sub(1) as f64 * share;
    let at = |index: f64| values.get(index as usize).copied().unwrap_or(0.0);
    at(place.floor()) + (at(place.ceil()) - at(place.floor())) * place.fract()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(&mut Vec::from_iter(values), 0.5)
}

/// A quantity as a fixed part and a part for each unit of size.
#[derive(Clone, Copy)]
pub struct Line {
    fixed: f64,
    per_unit: f64,
}

impl Line {
    /// Theil and Sen's fit to sizes and values. With one size only, all is taken to grow with it.
    pub fn through(points: &[(f64, f64)]) -> Self {
        let some: Vec<_> =
            points.iter().step_by(points.len().div_ceil(MAX_POINTS).max(1)).collect();
        let mut slopes = Vec::new();
        if some.iter().any(|point| point.0 != some[0].0) {
            for (index, a) in some.iter().enumerate() {
                let apart = some[..index].iter().filter(|b| b.0 != a.0);
                slopes.extend(apart.map(|b| (a.1 - b.1) / (a.0 - b.0)));
            }
        } else if some.first().is_some_and(|point| point.0 > 0.0) {
            slopes.extend(some.iter().map(|(size, value)| value / size));
        }
        let per_unit = median(slopes).max(0.0);
        Self { fixed: median(points.iter().map(|(size, value)| value - per_unit * size)), per_unit }
    }

    pub fn at(self, size: f64) -> f64 {
        (self.fixed + self.per_unit * size).max(0.0)
    }
}

/// The usual value at `size`. With no size, it is the median.
pub fn usual(points: impl Iterator<Item = (Option<u64>, f64)>, size: Option<u64>) -> f64 {
    match size {
        None => median(points.map(|(_, value)| value)),
        Some(size) => {
            let points = points.map(|(own, value)| (own.unwrap_or(size) as f64, value));
            Line::through(&Vec::from_iter(points)).at(size as f64)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_moves_neither_the_median_nor_the_line() {
        let points = [(10, 25.0), (20, 45.0), (30, 9000.0), (40, 85.0), (50, 105.0), (60, 125.0)];
        let points = || points.into_iter().map(|(size, value)| (Some(size), value));
        assert_eq!((usual(points(), None), usual(points(), Some(1000))), (95.0, 2005.0));
        assert_eq!(usual([(Some(4), 8.0), (Some(4), 8.0)].into_iter(), Some(10)), 20.0);
        assert_eq!(usual([].into_iter(), Some(10)), 0.0);
    }
}
