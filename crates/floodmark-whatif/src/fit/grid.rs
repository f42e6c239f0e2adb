//! The sizes that were run, and the polynomials through them.

/// A size that can be varied, such as the batch's.
#[derive(Clone, Debug)]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// The distinct values to fit to, in rising order. There are at least two.
    pub values: Vec<u64>,
}

/// A value for each variable, in their order.
pub type Point = Vec<u64>;

/// No variable goes higher.
pub const MAX_VALUE: u64 = 1 << 32;

/// Such as `batch=4, length=128`.
pub fn describe(variables: &[Variable], point: &[u64]) -> String {
    let parts = variables.iter().zip(point).map(|(it, value)| format!("{}={value}", it.name));
    Vec::from_iter(parts).join(", ")
}

/// Every combination of the values. The last has the largest of each.
pub fn grid(variables: &[Variable]) -> Vec<Point> {
    variables.iter().fold(vec![Vec::new()], |points, variable| {
        let extended = |point: &Point| {
            Vec::from_iter(variable.values.iter().map(|&value| [&point[..], &[value]].concat()))
        };
        points.iter().flat_map(extended).collect()
    })
}

/// What each run of the grid counts for in Lagrange's polynomial at a point.
pub(super) fn weights(variables: &[Variable], at: &[u64]) -> Vec<f64> {
    let factor = |((variable, &own), &at): ((&Variable, &u64), &u64)| {
        let others = variable.values.iter().filter(|&&it| it != own).map(|&it| it as f64);
        others.map(|other| (at as f64 - other) / (own as f64 - other)).product::<f64>()
    };
    let weight = |point: &Point| variables.iter().zip(point).zip(at).map(factor).product();
    grid(variables).iter().map(weight).collect()
}

/// By how much something that is proportional to each size grows between two points.
pub(super) fn scale(from: &[u64], to: &[u64]) -> f64 {
    from.iter().zip(to).map(|(&from, &to)| to as f64 / from as f64).product()
}

/// By how much an error of the polynomial at `checked` may have grown at another point, if it comes
/// from a term of the next degree.
pub(super) fn error_growth(variables: &[Variable], checked: &[u64], at: &[u64]) -> f64 {
    let growth = |((variable, &checked), &at): ((&Variable, &u64), &u64)| {
        let distance =
            |x: u64| variable.values.iter().map(|&it| x.abs_diff(it) as f64).product::<f64>();
        distance(at) / distance(checked) * checked as f64 / at as f64
    };
    variables.iter().zip(checked).zip(at).map(growth).fold(0.0, f64::max) * scale(checked, at)
}
