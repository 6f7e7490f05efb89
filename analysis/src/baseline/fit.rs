//! What is usual for some sizes, by methods that a few outliers do not move.

use kernspan_model::request::{MAX_SIZES, Sizes};

/// The fixed part, and one for each size.
const TERMS: usize = 1 + MAX_SIZES;
const ITERATIONS: usize = 6;

/// The value that `share` of `sorted` do not exceed, or zero if there are none.
pub(super) fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = sorted.len().saturating_sub(1) as f64 * share;
    let at = |index: f64| sorted.get(index as usize).copied().unwrap_or(0.0);
    at(place.floor()) + (at(place.ceil()) - at(place.floor())) * place.fract()
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    let count = values.len();
    if count == 0 {
        return 0.0;
    }
    let (below, middle, _) = values.select_nth_unstable_by(count / 2, f64::total_cmp);
    let other = below.iter().copied().max_by(f64::total_cmp).filter(|_| count.is_multiple_of(2));
    other.map_or(*middle, |other| other + (*middle - other) / 2.0)
}

/// A quantity as a fixed part plus a part for each unit of each size. None of them is negative.
#[derive(Clone, Copy, Default)]
pub(crate) struct Line([f64; TERMS]);

fn terms(sizes: &Sizes) -> [f64; TERMS] {
    std::array::from_fn(|term| term.checked_sub(1).map_or(1.0, |size| sizes[size] as f64))
}

impl Line {
    /// With no sizes it is the median. Otherwise it is a robust regression on relative errors:
    /// iteratively reweighted least squares, with Cauchy's weights.
    pub fn through(points: &[(Sizes, f64)]) -> Self {
        let total = |sizes: &Sizes| terms(sizes)[1..].iter().sum::<f64>();
        let used = |term: usize| points.first().is_some_and(|it| terms(&it.0)[term] > 0.0);
        let per_unit = median(points.iter().map(|(sizes, value)| value / total(sizes).max(1.0)));
        let has_sizes = (1..TERMS).any(used);
        let first = |term| per_unit * f64::from(used(term) && (term > 0) == has_sizes);
        let mut line = Self(std::array::from_fn(first));
        // With one size only, all is taken to grow with it.
        if per_unit == 0.0 || points.iter().all(|point| point.0 == points[0].0) {
            return line;
        }
        for round in 0..ITERATIONS {
            // At first the line is a guess, and the values themselves give a better scale.
            let scale = |(sizes, value): &(Sizes, f64)| match round {
                0 => value.max(line.at(sizes) / 4.0),
                _ => line.at(sizes).max(value / 100.0).max(f64::MIN_POSITIVE),
            };
            let error = |point: &(Sizes, f64)| (point.1 - line.at(&point.0)).abs() / scale(point);
            let spread = 2.0 * median(points.iter().map(error)).max(1e-9);
            let mut equations = [[0.0; TERMS + 1]; TERMS];
            for point in points {
                let weight = scale(point).powi(-2) / (1.0 + (error(point) / spread).powi(2));
                let terms = terms(&point.0);
                for (row, term) in equations.iter_mut().zip(terms).filter(|it| it.1 > 0.0) {
                    let factors = terms.into_iter().chain([point.1]);
                    row.iter_mut().zip(factors).for_each(|(sum, it)| *sum += weight * term * it);
                }
            }
            line = Self(solve(equations));
        }
        line
    }

    #[inline]
    pub fn at(&self, sizes: &Sizes) -> f64 {
        self.0.iter().zip(terms(sizes)).map(|(factor, term)| factor * term).sum()
    }
}

/// Solves the normal equations by Gauss-Jordan elimination. A term that repeats others, or comes out
/// negative, is left out.
fn solve(equations: [[f64; TERMS + 1]; TERMS]) -> [f64; TERMS] {
    let mut is_used = [true; TERMS];
    loop {
        let mut rows = equations;
        for term in (0..TERMS).rev() {
            let pivot = rows[term];
            is_used[term] &= pivot[term] > 1e-9 * equations[term][term];
            for (_, row) in rows.iter_mut().enumerate().filter(|it| is_used[term] && it.0 != term) {
                let factor = row[term] / pivot[term];
                row.iter_mut().zip(pivot).for_each(|(cell, it)| *cell -= factor * it);
            }
        }
        let factor = |term: usize| rows[term][TERMS] / rows[term][term];
        match (0..TERMS).find(|term| is_used[*term] && factor(*term) < 0.0) {
            Some(term) => is_used[term] = false,
            None => return std::array::from_fn(|it| if is_used[it] { factor(it) } else { 0.0 }),
        }
    }
}

/// The usual value at `sizes`. With none, it is the median.
pub(crate) fn usual(points: impl Iterator<Item = (Sizes, f64)>, sizes: &Sizes) -> f64 {
    Line::through(&Vec::from_iter(points)).at(sizes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(points: &[([u64; 2], f64)], [a, b]: [u64; 2]) -> f64 {
        usual(points.iter().map(|([a, b], value)| ([*a, *b, 0, 0], *value)), &[a, b, 0, 0]).round()
    }

    #[test]
    fn an_outlier_moves_neither_the_median_nor_the_line() {
        let points = [(10, 25.0), (20, 45.0), (30, 9000.0), (40, 85.0), (50, 105.0), (60, 125.0)];
        assert_eq!(at(&points.map(|(_, value)| ([0, 0], value)), [0, 0]), 95.0);
        assert_eq!(at(&points.map(|(size, value)| ([size, 0], value)), [1000, 0]), 2005.0);
        assert_eq!(at(&[([4, 0], 8.0), ([4, 0], 8.0)], [10, 0]), 20.0);
        assert_eq!(at(&[], [10, 0]), 0.0);
    }

    #[test]
    fn each_size_has_its_own_cost_and_none_is_negative() {
        let sizes = (1..40).map(|number| [1 + number * 37 % 500, 1 + number * 11 % 60]);
        let with = |cost: fn(f64, f64) -> f64| {
            Vec::from_iter(sizes.clone().map(|[a, b]| ([a, b], cost(a as f64, b as f64))))
        };
        assert_eq!(at(&with(|a, b| 50.0 + a + 20.0 * b), [2000, 1]), 2070.0);
        assert_eq!(at(&with(|_, _| 70.0), [2000, 2000]), 70.0);
        assert!(at(&with(|a, b| 900.0 - a + b), [9000, 1]) > 0.0);
    }
}
