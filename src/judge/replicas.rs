//! One judge on each of several devices, as one judge.

use std::sync::Mutex;

use anyhow::Result;
use indexmap::IndexMap;

use super::{Deliver, Judge};
use crate::query::{Query, Usage};

/// Each replica has threads of its own, so that none waits behind another's work.
pub struct Replicas(Vec<(Box<dyn Judge>, rayon::ThreadPool)>);

impl Replicas {
    pub fn new(judges: Vec<Box<dyn Judge>>) -> Result<Self> {
        let threads = rayon::current_num_threads().div_ceil(judges.len());
        let with_threads = |judge| Ok((judge, rayon::ThreadPoolBuilder::new().num_threads(threads).build()?));
        judges.into_iter().map(with_threads).collect::<Result<_>>().map(Self)
    }
}

impl Judge for Replicas {
    fn answer(&mut self, queries: &[Query], deliver: Deliver) -> Result<()> {
        // The queries about one picture stay together, and so do neighbours, which share prompts and sources.
        let mut groups: IndexMap<_, Vec<usize>> = IndexMap::new();
        for (index, query) in queries.iter().enumerate() {
            groups.entry(query.pictures().next_back().ok_or(index)).or_default().push(index);
        }
        let (mut shares, mut given) = (vec![Vec::new(); self.0.len()], 0);
        for group in groups.into_values() {
            shares[given * self.0.len() / queries.len()].extend(&group);
            given += group.len();
        }
        let deliver = &Mutex::new(deliver);
        std::thread::scope(|scope| {
            let threads = self.0.iter_mut().zip(shares).map(|((judge, threads), share): (_, Vec<usize>)| {
                scope.spawn(move || {
                    let own: Vec<Query> = share.iter().map(|&index| queries[index].clone()).collect();
                    let mut deliver =
                        |place: usize, answer| deliver.lock().expect("delivery does not panic")(share[place], answer);
                    threads.install(|| judge.answer(&own, &mut deliver))
                })
            });
            threads
                .collect::<Vec<_>>()
                .into_iter()
                .try_for_each(|thread| thread.join().expect("a replica does not panic"))
        })
    }

    fn pool_size(&self) -> Option<usize> {
        self.0.iter().map(|(judge, _)| judge.pool_size()).sum()
    }

    fn usage(&self) -> Usage {
        self.0.iter().map(|(judge, _)| judge.usage()).sum()
    }
}
