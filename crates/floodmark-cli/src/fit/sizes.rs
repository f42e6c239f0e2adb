//! The sizes that a user names.

use anyhow::{Context, Result, ensure};
use floodmark_whatif::fit::{MAX_VALUE, Point, Variable};
use itertools::Itertools;

/// A polynomial through more points only magnifies rounding.
const MAX_VALUES: usize = 4;
const MAX_RUNS: usize = 36;

/// The values are as they were given.
#[derive(Clone, Debug)]
pub struct Varied {
    name: String,
    pub values: Vec<u64>,
}

fn parse_value(text: &str) -> Result<u64, String> {
    let value = text.trim().parse().ok().filter(|it| (1..=MAX_VALUE).contains(it));
    value.ok_or_else(|| format!("`{text}` is not a whole number from 1 to {MAX_VALUE}"))
}

pub fn parse_variable(text: &str) -> Result<Varied, String> {
    let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, values) = parts.ok_or("write NAME=A,B, as in batch=2,4")?;
    let values: Vec<_> = values.split(',').map(parse_value).try_collect()?;
    if !(2..=MAX_VALUES).contains(&values.len()) || !values.iter().all_unique() {
        return Err(format!("give 2 to {MAX_VALUES} different values, as in {name}=2,4"));
    }
    Ok(Varied { name: name.to_owned(), values })
}

pub fn variables(varied: &[Varied]) -> Result<Vec<Variable>> {
    ensure!(varied.iter().map(|it| &it.name).all_unique(), "--vary names the same size twice");
    let runs = varied.iter().fold(1usize, |runs, it| runs.saturating_mul(it.values.len()));
    ensure!(
        runs <= MAX_RUNS,
        "every combination is run, and {runs} are over {MAX_RUNS}; vary less"
    );
    let sorted = |it: &Varied| Variable {
        name: it.name.clone(),
        values: it.values.iter().copied().sorted().collect(),
    };
    Ok(varied.iter().map(sorted).collect())
}

/// The value that `--at` gives each variable, if any.
pub fn parse_point(text: &str, variables: &[Variable]) -> Result<Vec<Option<u64>>> {
    let mut point = vec![None; variables.len()];
    for part in text.split(',') {
        let (name, value) = part.split_once('=').with_context(|| {
            format!("--at {text}: write NAME=N, and repeat --at for another value")
        })?;
        let index = variables.iter().position(|it| it.name == name.trim());
        let index = index.with_context(|| format!("--at names `{name}`, which no --vary does"))?;
        point[index] = Some(parse_value(value).map_err(anyhow::Error::msg)?);
    }
    Ok(point)
}

/// A step beyond the largest values and, in case the command cannot go there, a point between them.
pub fn points_to_check(variables: &[Variable]) -> Vec<Point> {
    let last_two = || variables.iter().filter_map(|it| it.values.last_chunk::<2>());
    let beyond = last_two().map(|[a, b]| b + (b - a)).collect();
    let between = last_two().map(|&[a, b]| (b - a > 1).then(|| a.midpoint(b))).collect();
    [Some(beyond), between].into_iter().flatten().collect()
}
