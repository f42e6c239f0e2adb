//! Arranges the paths that hold memory as a tree, in which a common start is written once.

use std::cmp::Reverse;

use floodmark_diagnosis::stable::Holder;
use indexmap::IndexMap;

use crate::schema::HolderNode;

/// A holder, and the steps of its path that are not in the tree yet.
type Rest<'a> = (&'a Holder, &'a [&'a str]);

/// In order of a walk, largest first.
pub fn tree(holders: &[Holder]) -> Vec<HolderNode> {
    let paths = Vec::from_iter(holders.iter().map(|holder| steps(&holder.path)));
    let mut nodes = Vec::new();
    add(holders.iter().zip(paths.iter().map(Vec::as_slice)).collect(), 0, &mut nodes);
    nodes
}

fn add(holders: Vec<Rest<'_>>, depth: usize, nodes: &mut Vec<HolderNode>) {
    let mut branches: IndexMap<&str, Vec<Rest<'_>>> = IndexMap::new();
    for rest in holders {
        rest.1.first().into_iter().for_each(|step| branches.entry(step).or_default().push(rest));
    }
    let bytes =
        |branch: &[Rest<'_>]| branch.iter().fold(0, |sum, it| it.0.bytes.saturating_add(sum));
    branches.sort_by_cached_key(|_, branch| Reverse(bytes(branch)));
    for branch in branches.into_values() {
        let (first, path) = branch[0];
        let is_common = |at: &usize| branch.iter().all(|it| it.1.get(*at) == path.get(*at));
        let common = (0..path.len()).take_while(is_common).count();
        nodes.push(HolderNode {
            name: path[..common].concat(),
            depth,
            bytes: bytes(&branch),
            is_estimate: branch.iter().any(|it| it.0.is_estimate),
            cycle: first.cycle.clone().filter(|_| branch.len() == 1),
        });
        add(branch.iter().map(|it| (it.0, &it.1[common..])).collect(), depth + 1, nodes);
    }
}

/// Cuts a path before each attribute, item or arrow. A native path has words, whose dots are
/// those of file names.
fn steps(path: &str) -> Vec<&str> {
    let (mut starts, mut depth, mut is_in_words) = (vec![0], 0usize, false);
    for (at, letter) in path.char_indices() {
        let is_step = letter == '→' || (matches!(letter, '.' | '[') && !is_in_words);
        if at > 0 && depth == 0 && is_step {
            starts.push(at);
        }
        match letter {
            '[' | '<' | '(' => depth += 1,
            ']' | '>' | ')' => depth = depth.saturating_sub(1),
            ' ' => is_in_words |= depth == 0,
            _ => {}
        }
    }
    let ends = starts[1..].iter().copied().chain([path.len()]);
    starts.iter().zip(ends).map(|(&start, end)| &path[start..end]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_common_start_is_written_once_and_holds_the_sum() {
        let paths = [
            ("trainer.history[*]['a.b']", 30),
            ("statics of libfoo.so → block from grow (log.c:25)", 40),
            ("trainer.history[*]['loss']", 20),
            ("trainer.cache", 1),
        ];
        let holders = paths.map(|(path, bytes)| {
            let mut holder = Holder::default();
            (holder.path, holder.bytes) = (path.to_owned(), bytes);
            holder
        });
        let nodes = tree(&holders);
        let expected = [
            (0, "trainer", 51),
            (1, ".history[*]", 50),
            (2, "['a.b']", 30),
            (2, "['loss']", 20),
            (1, ".cache", 1),
            (0, paths[1].0, 40),
        ];
        assert_eq!(
            Vec::from_iter(nodes.iter().map(|it| (it.depth, &*it.name, it.bytes))),
            expected
        );
    }
}
