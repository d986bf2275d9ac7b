//! A judge that stays loaded, for scoring items as they come.

use anyhow::Result;
use indexmap::IndexMap;

use super::{DEFAULT_MAX_PIXELS, Job, MetricOptions, Settings, WINDOW};
use crate::judge::{JudgeOptions, Panel};
use crate::question::QuestionSet;
use crate::{Item, Record, hash};

/// Jobs remember the questions that they have written. The oldest goes when there are more.
const MOST_JOBS: usize = 32;

/// Scores items in memory, with any metric, and saves nothing.
///
/// ```no_run
/// use imjudge::{Item, JudgeOptions, MetricOptions, Scorer};
///
/// let mut scorer = Scorer::open(&JudgeOptions::new("Qwen/Qwen3-VL-4B-Instruct"))?;
/// let item = Item { image: "car.png".into(), prompt: Some("a red car".into()), ..Item::default() };
/// let records = scorer.score(&MetricOptions::new("vqascore"), &[item])?;
/// println!("{:?} {:?}", records[0].scores.get("vqascore"), records[0].error);
/// # anyhow::Ok(())
/// ```
pub struct Scorer {
    panel: Panel,
    jobs: IndexMap<u128, Job>,
}

impl Scorer {
    /// Downloads the judge if need be, and loads it.
    pub fn open(options: &JudgeOptions) -> Result<Self> {
        let mut panel = Panel::open(&JudgeOptions {
            max_pixels: options.max_pixels.or(Some(DEFAULT_MAX_PIXELS)),
            ..options.clone()
        })?;
        panel.load()?;
        Ok(Self::of(panel))
    }

    pub fn of(panel: Panel) -> Self {
        Self { panel, jobs: IndexMap::new() }
    }

    /// A metric's files are read on each call, so that an edit takes effect.
    fn job(&mut self, options: &MetricOptions) -> Result<(&mut Job, &mut Panel)> {
        let edited_at = options.questions.as_ref().map(|path| fs_err::metadata(path)?.modified()).transpose()?;
        let key = hash::of(&(options.metric()?, options.readout, options.seed, &options.questions, edited_at));
        if !self.jobs.contains_key(&key) {
            let mut job = options.job()?;
            job.seat(&self.panel)?;
            self.jobs.drain(..self.jobs.len().saturating_sub(MOST_JOBS - 1));
            self.jobs.insert(key, job);
        }
        Ok((&mut self.jobs[&key], &mut self.panel))
    }

    /// What a run of this metric's records is to record.
    pub fn settings(&mut self, metric: &MetricOptions) -> Result<Settings> {
        Ok(self.job(metric)?.0.settings.clone())
    }

    /// The questions that the metric has written about these items' prompts, or was given.
    pub fn questions<'a>(
        &mut self,
        metric: &MetricOptions,
        items: impl Iterator<Item = &'a Item>,
    ) -> Result<Vec<QuestionSet>> {
        Ok(self.job(metric)?.0.questions_of(items))
    }

    /// From now on, the metric asks these in place of writing its own.
    pub fn adopt_questions(&mut self, metric: &MetricOptions, sets: Vec<QuestionSet>) -> Result<()> {
        self.job(metric).map(|(job, _)| job.questions.adopt(sets))
    }

    /// The fingerprint that the item's record would have. `None` if it cannot be judged.
    pub fn fingerprint(&mut self, metric: &MetricOptions, item: &Item) -> Result<Option<String>> {
        let job = self.job(metric)?.0;
        Ok(job.fingerprints(&[job.completed(item.clone())]).remove(0).ok())
    }

    /// One record for each item, in order. An item that could not be judged has an `error` and no scores.
    pub fn score(&mut self, metric: &MetricOptions, items: &[Item]) -> Result<Vec<Record>> {
        self.score_while(metric, items, &|| true)
    }

    /// Stops with an error soon after `goes_on` first says no.
    pub fn score_while(
        &mut self,
        metric: &MetricOptions,
        items: &[Item],
        goes_on: &(dyn Fn() -> bool + Sync),
    ) -> Result<Vec<Record>> {
        let (job, panel) = self.job(metric)?;
        let mut records = vec![Record::default(); items.len()];
        for (items, records) in items.chunks(WINDOW).zip(records.chunks_mut(WINDOW)) {
            let items: Vec<Item> = items.iter().map(|item| job.completed(item.clone())).collect();
            job.score(panel, &items, |index, record, _| {
                anyhow::ensure!(goes_on(), "the scoring was interrupted");
                records[index] = record;
                Ok(())
            })?;
        }
        Ok(records)
    }
}
