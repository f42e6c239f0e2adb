//! Makes a GPU driver's pool the parent of a framework's pools, whichever was defined first.

use std::collections::BTreeMap;

use crate::{MemoryKind, Pool, PoolId};

fn is_driver_pool(pool: &Pool) -> bool {
    pool.properties.contains_key(Pool::DRIVER)
}

/// One process's pools, each after its parent.
pub(super) fn nested(pools: BTreeMap<PoolId, Pool>) -> Vec<(PoolId, Pool)> {
    let mut pools: Vec<_> = pools.into_iter().collect();
    let is_outermost = |pool: &Pool| is_driver_pool(pool) && pool.parent.is_none();
    let drivers: Vec<_> = pools.iter().filter(|(_, pool)| is_outermost(pool)).cloned().collect();
    if drivers.is_empty() {
        return pools;
    }
    for (_, pool) in pools.iter_mut().filter(|(_, pool)| !is_driver_pool(pool)) {
        let holds_it = |(_, outer): &&(PoolId, Pool)| {
            outer.device == pool.device
                && match pool.device.as_str() {
                    Pool::CPU => pool.kind == MemoryKind::Pinned,
                    _ => {
                        pool.parent.is_none()
                            && [Pool::CUDA, Pool::HIP, Pool::VULKAN].contains(&&*outer.name)
                    }
                }
        };
        pool.parent = drivers.iter().find(holds_it).map(|&(id, _)| id).or(pool.parent);
    }
    pools.sort_by_key(|(_, pool)| pool.parent.is_some());
    pools
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ProcessId;

    #[test]
    fn a_pool_lies_in_the_driver_of_its_own_device() {
        let pool = |name, device, kind, by_driver: bool| {
            let mut pool = Pool::new(ProcessId(0), name, device, kind);
            pool.properties.extend(by_driver.then(|| (Pool::DRIVER.to_owned(), String::new())));
            pool
        };
        let pools = [
            pool("heap", "cpu", MemoryKind::Host, false),
            pool("torch", "cuda:0", MemoryKind::Device, false),
            pool("torch", "cuda:1", MemoryKind::Device, false),
            pool("ggml", "cpu", MemoryKind::Pinned, false),
            pool("cuda-managed", "cuda:0", MemoryKind::Unified, true),
            pool("cuda", "cuda:0", MemoryKind::Device, true),
            pool("cuda-pinned", "cpu", MemoryKind::Pinned, true),
        ];
        let nested = nested((0..).map(PoolId).zip(pools).collect());
        let found: Vec<_> = nested.iter().map(|(id, p)| (id.0, p.parent.map(|p| p.0))).collect();
        let outermost = [0, 2, 4, 5, 6].map(|id| (id, None));
        assert_eq!(found, [&outermost[..], &[(1, Some(5)), (3, Some(6))]].concat());
    }
}
