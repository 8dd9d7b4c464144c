//! What was measured, and its tables.

use serde::Serialize;

use super::case::Case;
use crate::markdown;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Figures {
    pub rows_per_second: f64,
    pub p50_millis: f64,
    pub p99_millis: f64,
    /// With the flushes and compactions that ran meanwhile. Zero for a server on another machine.
    pub server_micros_per_row: f64,
    pub client_micros_per_row: f64,
}

#[derive(Serialize)]
pub struct Sample {
    pub subject: String,
    pub case: &'static str,
    pub shape: String,
    pub median: Figures,
    repeats: Vec<Figures>,
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted = Vec::from_iter(figures);
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

impl Sample {
    pub fn new(subject: &str, case: &Case, repeats: Vec<Figures>) -> Self {
        let of = |figure: fn(&Figures) -> f64| median(repeats.iter().map(figure));
        let median = Figures {
            rows_per_second: of(|figures| figures.rows_per_second),
            p50_millis: of(|figures| figures.p50_millis),
            p99_millis: of(|figures| figures.p99_millis),
            server_micros_per_row: of(|figures| figures.server_micros_per_row),
            client_micros_per_row: of(|figures| figures.client_micros_per_row),
        };
        eprintln!("{subject}, {}, {}: {median:.2?}", case.name, case.shape);
        Self {
            subject: subject.to_owned(),
            case: case.name,
            shape: case.shape.to_string(),
            median,
            repeats,
        }
    }
}

pub fn find<'a>(samples: &'a [Sample], subject: &str, case: &Case) -> Option<&'a Figures> {
    let wanted = (subject, case.name, &*case.shape.to_string());
    let mut samples = samples.iter();
    samples
        .find(|sample| (&*sample.subject, sample.case, &*sample.shape) == wanted)
        .map(|sample| &sample.median)
}

/// One for each kind of figure, with a row for each case and a column for each subject.
pub fn tables(samples: &[Sample], cases: &[Case]) -> String {
    let mut subjects = Vec::new();
    for sample in samples {
        if !subjects.contains(&&*sample.subject) {
            subjects.push(&*sample.subject);
        }
    }
    let table = |title, cell: fn(&Figures) -> String| {
        let row = |case: &Case| {
            let cells = subjects
                .iter()
                .map(|subject| find(samples, subject, case).map(cell).unwrap_or_default());
            [format!("{}, {}", case.name, case.shape)].into_iter().chain(cells).collect()
        };
        markdown(&[&[title], &subjects[..]].concat(), cases.iter().map(row).collect())
    };
    [
        table("Rows/s", |figures| format!("{:.0}", figures.rows_per_second)),
        table("p50 / p99 ms", |figures| {
            format!("{:.2} / {:.2}", figures.p50_millis, figures.p99_millis)
        }),
        table("Server CPU µs/row", |figures| format!("{:.1}", figures.server_micros_per_row)),
    ]
    .concat()
}
