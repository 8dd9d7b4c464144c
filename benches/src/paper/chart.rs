//! Each workload's rate for each server, beside the paper's.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use super::{Line, PAPER_SERVERS};

const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
];

pub fn draw(path: &Path, lines: &[Line]) -> Result<()> {
    let page = SVGBackend::new(path, (860, 460)).into_drawing_area();
    page.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&page)
        .caption("Ostraca, simulated (solid), and the 2006 paper (dashed)", ("sans-serif", 20))
        .margin(12)
        .x_label_area_size(44)
        .y_label_area_size(84)
        .build_cartesian_2d(0..660usize, (100.0..1e7).log_scale())?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(("sans-serif", 15))
        .x_desc("Tablet servers")
        .y_desc("Rows a second for each server")
        .y_label_formatter(&|rate| format!("{rate:.0}"))
        .draw()?;
    for (line, colour) in lines.iter().zip(COLOURS) {
        let (style, paper) = (colour.stroke_width(2), line.paper.map(f64::from));
        chart.draw_series(DashedLineSeries::new(
            PAPER_SERVERS.into_iter().zip(paper),
            6,
            4,
            style,
        ))?;
        chart
            .draw_series(LineSeries::new(
                PAPER_SERVERS.into_iter().zip(line.simulated.clone()),
                style,
            ))?
            .label(line.workload)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::MiddleRight)
        .background_style(WHITE)
        .label_font(("sans-serif", 15))
        .draw()?;
    Ok(page.present()?)
}
