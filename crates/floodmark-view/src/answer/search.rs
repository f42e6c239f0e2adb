//! Searches the text that the page can show, ignoring case and spaces.

use floodmark_analysis::attribution::Attributor;
use floodmark_format::{FrameId, Role, StackId, Tag};
use itertools::Itertools;

use super::{QueryContext, SiteNames};
use crate::Result;
use crate::index::Lifetime;
use crate::query::When;

/// The searchable text of each frame and each tag, with a line for each word.
pub struct Words {
    pub frames: Vec<String>,
    pub tags: Vec<String>,
}

fn normalised(text: &str) -> String {
    text.to_lowercase().split_whitespace().collect()
}

fn lines<'a>(words: impl IntoIterator<Item = Option<&'a str>>) -> String {
    words.into_iter().flatten().map(normalised).join("\n")
}

impl Words {
    fn of(attributor: &Attributor<'_>) -> Self {
        let catalog = attributor.catalog;
        let frames = catalog.stacks.all_frames().iter().zip(0..).map(|(frame, id)| {
            let line = frame.line.map(|line| format!(":{line}")).unwrap_or_default();
            let source = frame.file.as_ref().map(|file| format!("{file}{line}"));
            let function = attributor.place(FrameId(id)).function;
            lines([Some(&*function), source.as_deref().or(frame.module.as_deref())])
        });
        let tags = catalog.tags.all().iter().map(|tag: &Tag| {
            let shape = tag.shape.as_ref().map(|shape| format!("{shape:?}"));
            let tensor = [tag.dtype.as_deref(), shape.as_deref()].into_iter().flatten().join("");
            let names = [&tag.scope, &tag.label, &tag.operation].map(Option::as_deref);
            lines(names.into_iter().chain([tag.role.map(Role::name), Some(&*tensor)]))
        });
        Self { frames: frames.collect(), tags: tags.collect() }
    }
}

pub struct Search {
    /// By site, whether the text is in its tag or in any frame of its stack.
    pub sites: Vec<bool>,
    /// The text as an address, which finds the block that it lies in.
    pub address: Option<u64>,
}

impl Search {
    pub fn finds(&self, block: &Lifetime) -> bool {
        self.sites[block.site as usize] || self.lies_in(block)
    }

    fn lies_in(&self, block: &Lifetime) -> bool {
        self.address.is_some_and(|address| address.wrapping_sub(block.address) < block.size.max(1))
    }
}

impl<'a> SiteNames<'a> {
    pub(super) fn words(&self) -> &'a Words {
        self.file.words.get_or_init(|| Words::of(self.attributor))
    }

    pub(super) fn search(&self, text: &str) -> Search {
        let (text, sites) = (normalised(text), &self.reader.index.sites);
        if text.is_empty() {
            return Search { sites: vec![true; sites.len()], address: None };
        }
        let (words, stacks) = (self.words(), &self.catalog.stacks);
        let [frames, tags] = [&words.frames, &words.tags]
            .map(|all| Vec::from_iter(all.iter().map(|words| words.contains(&text))));
        let mut in_stack = Vec::with_capacity(stacks.count());
        for stack in (0..stacks.count() as u32).map(StackId) {
            let found = |(callers, frame): (StackId, FrameId)| {
                in_stack[callers.index()] || frames[frame.index()]
            };
            in_stack.push(stacks.pop(stack).is_some_and(found));
        }
        let sites =
            sites.iter().map(|site| in_stack[site.stack as usize] || tags[site.tag as usize]);
        let digits = text.strip_prefix("0x").filter(|it| it.bytes().all(|b| b.is_ascii_hexdigit()));
        Search {
            sites: sites.collect(),
            address: digits.and_then(|it| u64::from_str_radix(it, 16).ok()),
        }
    }
}

impl QueryContext<'_> {
    /// By site, whether it matches a text or has a block at that address.
    pub(super) fn matching_sites(&self, text: &str, when: When) -> Result<Vec<bool>> {
        let search = self.names.search(text);
        let mut sites = search.sites.clone();
        if search.address.is_some() {
            self.each_block(when, |block| sites[block.site as usize] |= search.lies_in(block))?;
        }
        Ok(sites)
    }
}
