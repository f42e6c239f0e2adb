//! One module for each kind of answer.

mod axis;
mod blocks;
mod compacted;
mod compare;
mod flame;
mod layers;
mod map;
mod marks;
mod search;
mod selection;
mod site_list;
mod site_names;
mod sites;
mod source;
mod timeline;
mod top_n;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use itertools::Itertools;

pub use axis::Axis;
pub use blocks::{block, blocks, lifetimes};
pub use compare::{diff, fit, what_if};
pub use flame::flame;
pub use map::map;
pub use marks::greatest;
pub use site_list::{site_amounts, site_list};
pub use site_names::{FileNames, SiteNames, stacks};
pub use sites::{details, sites};
pub use source::source;
pub use timeline::timeline;

use self::layers::Layers;
use self::site_names::Descriptions;
use crate::index::{PoolSet, ProcessIndex, Reader};
use crate::query::Stacking;
use crate::schema::SiteInfo;
use crate::{Error, Result};

/// A process's site descriptions and layers, computed on first use.
pub struct Memo {
    descriptions: OnceLock<Descriptions>,
    /// By pool set, and then in the order of [`Stacking::ALL`].
    layers: Vec<OnceLock<Result<Vec<Layers>>>>,
}

impl Memo {
    pub fn new(pool_sets: usize) -> Self {
        Self { descriptions: OnceLock::new(), layers: vec![OnceLock::new(); pool_sets] }
    }
}

/// What a query reads: one pool set of one process, with its index and its sites' names.
pub struct QueryContext<'a> {
    names: SiteNames<'a>,
    reader: Reader<'a>,
    index: &'a ProcessIndex,
    number: usize,
    pool_set: &'a PoolSet,
}

impl<'a> QueryContext<'a> {
    pub fn new(names: SiteNames<'a>, number: usize) -> Result<Self> {
        let (reader, index) = (names.reader, names.reader.index);
        let pool_set = index.pool_sets.get(number).ok_or(Error::NoSuch("pool or device"))?;
        Ok(Self { names, reader, index, number, pool_set })
    }

    /// For each site, whether its blocks belong to the pool set.
    fn members(&self) -> Vec<bool> {
        self.index.sites.iter().map(|site| self.pool_set.pools.contains(&site.pool)).collect()
    }

    fn layers(&self, by: Stacking) -> Result<&'a Layers> {
        let all = self.names.memo.layers[self.number].get_or_init(|| layers::choose(self));
        Ok(&all.as_ref().map_err(Clone::clone)?[by as usize])
    }

    /// The names of the sites in an answer, by number, with the layer that each lies in.
    fn legend(&self, sites: impl IntoIterator<Item = u32>) -> Result<BTreeMap<u32, SiteInfo>> {
        let describe = |site| Ok((site, self.shared_description(&[site])?));
        BTreeSet::from_iter(sites).into_iter().map(describe).collect()
    }

    /// The fields of the description that all these sites share. Fails if there is no site.
    fn shared_description(&self, sites: &[u32]) -> Result<SiteInfo> {
        let mut shared: Option<SiteInfo> = None;
        for &site in sites.iter().unique_by(|&&site| self.names.description_number(site)) {
            let mut info = self.names.describe(site);
            for by in [Stacking::Pool, Stacking::Role, Stacking::Scope, Stacking::Site] {
                info.layers.insert(by, self.layers(by)?.colour_of(site));
            }
            shared.get_or_insert_with(|| info.clone()).keep_shared(&info);
        }
        shared.ok_or(Error::NoSuch("site"))
    }
}
