//! The closing table's figures.

use imjudge::query::FailureKind;
use imjudge::stats::{MEAN, SHARED_MEAN, UNSCORED, summarize};
use imjudge::{Item, Record};

fn records(generator: &str, scores: &[Option<f64>]) -> Vec<Record> {
    let record = |(id, score): (usize, &Option<f64>)| {
        let item = Item { id: id.to_string(), generator: generator.into(), ..Item::default() };
        match score {
            Some(score) => Record { item, scores: [("s".to_owned(), *score)].into(), ..Record::default() },
            None => Record::unscored(item, FailureKind::NotAnswering.because("no")),
        }
    };
    scores.iter().enumerate().map(record).collect()
}

#[test]
fn generators_are_ranked_on_the_ids_that_all_have_with_coverage_beside() {
    let flattered = records("flattered", &[Some(7.0), Some(7.0), None, None]);
    let whole = records("whole", &[Some(8.0), Some(10.0), Some(1.0), Some(1.0)]);
    let all = [flattered, whole, records("failed", &[None, None])].concat();
    let rows = summarize("run", &all.iter().collect::<Vec<_>>(), "s");
    let figures: Vec<_> = rows.iter().map(|row| (&*row.generator, row.statistic, row.value, row.n)).collect();
    let expected = [
        ("whole", MEAN, Some(5.0), 4),
        ("whole", SHARED_MEAN, Some(9.0), 2),
        ("whole", UNSCORED, Some(0.0), 4),
        ("flattered", MEAN, Some(7.0), 2),
        ("flattered", SHARED_MEAN, Some(7.0), 2),
        ("flattered", UNSCORED, Some(2.0), 4),
        ("failed", MEAN, None, 0),
        ("failed", SHARED_MEAN, None, 0),
        ("failed", UNSCORED, Some(2.0), 2),
    ];
    assert_eq!(figures, expected);
}

#[test]
fn repeats_of_a_prompt_do_not_narrow_the_interval() {
    let mut once = records("g", &[1.0, 4.0, 2.0, 9.0, 5.0].map(Some));
    once.iter_mut().for_each(|record| record.item.prompt = Some(record.item.id.clone()));
    let interval = |copies: usize| {
        let row = summarize("run", &once.iter().collect::<Vec<_>>().repeat(copies), "s").remove(0);
        (row.low.unwrap(), row.high.unwrap())
    };
    assert_eq!(interval(1), interval(4));
    assert!(interval(1).0 < 4.2 && interval(1).1 > 4.2);
}
