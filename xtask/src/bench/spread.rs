//! The median and quartiles of some measurements.

use std::fmt;

#[derive(Clone, Copy)]
pub struct Spread {
    pub lower_quartile: f64,
    pub median: f64,
    pub upper_quartile: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let [lower_quartile, median, upper_quartile] = [0.25, 0.5, 0.75].map(|share| {
            let place = values.len().saturating_sub(1) as f64 * share;
            let at = |place: f64| values.get(place as usize).copied().unwrap_or(f64::NAN);
            at(place.floor()).midpoint(at(place.ceil()))
        });
        Self { lower_quartile, median, upper_quartile }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (Self { lower_quartile, median, upper_quartile }, digits) =
            (self, out.precision().unwrap_or(2));
        write!(out, "{median:.digits$} ({lower_quartile:.digits$} to {upper_quartile:.digits$})")
    }
}
