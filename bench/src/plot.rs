//! Results as SVG plots. What is drawn follows from their shape, so every benchmark gets its own.

use std::path::Path;

use anyhow::Context;
use plotters::coord::Shift;
use plotters::coord::ranged1d::ValueFormatter;
use plotters::prelude::*;
use serde_json::Value;

use crate::report;

const WIDTH: u32 = 860;
const HEIGHT: u32 = 420;
const TITLE: (&str, u32) = ("sans-serif", 20);
const LABEL: (&str, u32) = ("sans-serif", 15);
/// Okabe and Ito's colours, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
    RGBColor(0, 0, 0),
    RGBColor(153, 153, 153),
];
const PERCENTILES: [(&str, &str); 5] = [("p50", "50"), ("p90", "90"), ("p99", "99"), ("p999", "99.9"), ("max", "100")];
/// The first that some figure's name holds is drawn, and is taken out of the labels.
const RATES: [(&str, &str); 3] = [("mibPerSecond", "MiB/s"), ("MibPerSecond", "MiB/s"), ("PerSecond", "a second")];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Series = (String, Vec<(f64, f64)>);

fn label(name: &str, without: &str) -> String {
    let rest = name.replace(without, "").trim_matches('.').replace('.', " ");
    if rest.is_empty() { without.trim_matches('.').into() } else { rest }
}

fn most(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(f64::MIN_POSITIVE, f64::max)
}

fn throughput(area: &Area, unit: &str, bars: &[(String, f64)]) -> anyhow::Result<()> {
    let (longest, count) = (most(bars.iter().map(|bar| bar.1)), bars.len() as f64);
    let mut chart = ChartBuilder::on(area)
        .caption(format!("Throughput, {unit}"), TITLE)
        .margin(16)
        .x_label_area_size(28)
        .build_cartesian_2d(0.0..longest * 1.1, 0.0..count)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_y_mesh().max_light_lines(0).x_label_formatter(&|x| format!("{x:.0}")).label_style(LABEL).draw()?;
    for (index, (name, value)) in bars.iter().enumerate() {
        let (top, colour) = (count - index as f64, COLOURS[index % COLOURS.len()]);
        chart.draw_series([Rectangle::new([(0.0, top - 0.45), (*value, top - 0.9)], colour.filled())])?;
        chart.draw_series([Text::new(format!("{name}: {value:.0}"), (longest * 0.005, top - 0.1), LABEL)])?;
    }
    Ok(())
}

fn lines<'a, X, Y>(
    chart: &mut ChartContext<'a, SVGBackend<'a>, Cartesian2d<X, Y>>,
    series: &[Series],
) -> anyhow::Result<()>
where
    X: Ranged<ValueType = f64>,
    Y: Ranged<ValueType = f64> + ValueFormatter<f64>,
{
    for ((name, points), colour) in series.iter().zip(COLOURS.into_iter().cycle()) {
        let style = colour.stroke_width(2);
        let drawn = chart.draw_series(LineSeries::new(points.iter().copied(), style))?;
        drawn.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::UpperLeft).background_style(WHITE).label_font(LABEL).draw()?)
}

fn latency(area: &Area, series: &[Series]) -> anyhow::Result<()> {
    let values = || series.iter().flat_map(|(_, points)| points).map(|point| point.1);
    // The room above is for the legend.
    let range = values().fold(f64::MAX, f64::min) * 0.8..most(values()) * 4.0;
    let mut chart = ChartBuilder::on(area)
        .caption("Latency in µs, by percentile", TITLE)
        .margin(16)
        .x_label_area_size(28)
        .y_label_area_size(70)
        .build_cartesian_2d(0.0..PERCENTILES.len() as f64 - 0.9, range.log_scale())?;
    let percentile = |x: &f64| PERCENTILES.get(*x as usize).filter(|_| x.fract() == 0.0).map_or("", |p| p.1).into();
    let mut mesh = chart.configure_mesh();
    mesh.disable_x_mesh().max_light_lines(0).x_label_formatter(&percentile).y_label_formatter(&|y| format!("{y:.0}"));
    mesh.label_style(LABEL).draw()?;
    lines(&mut chart, series)
}

fn disk(area: &Area, series: &[Series]) -> anyhow::Result<()> {
    let points = || series.iter().flat_map(|(_, points)| points);
    let mut chart = ChartBuilder::on(area)
        .caption("MiB on disk and MiB needed, over seconds", TITLE)
        .margin(16)
        .x_label_area_size(28)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..most(points().map(|p| p.0)), 0.0..most(points().map(|p| p.1)) * 1.5)?;
    chart.configure_mesh().max_light_lines(0).y_label_formatter(&|y| format!("{y:.0}")).label_style(LABEL).draw()?;
    lines(&mut chart, series)
}

/// Makes `dir`, with `throughput.svg`, `latency.svg` and `disk.svg` as far as there are such figures.
pub fn draw(results: &Value, dir: &Path) -> anyhow::Result<()> {
    std::fs::create_dir(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let save = |name: &str, plot: &dyn Fn(&Area) -> anyhow::Result<()>| {
        let path = dir.join(name);
        let area = SVGBackend::new(&path, (WIDTH, HEIGHT)).into_drawing_area();
        area.fill(&WHITE)?;
        plot(&area)?;
        anyhow::Ok(area.present()?)
    };
    let figures = report::flatten(results);
    let number = |wanted: &str| figures.iter().find(|(name, _)| name == wanted)?.1.as_f64();

    let bars_of = |(rate, unit)| {
        let rates = figures.iter().filter(|(name, _)| name.contains(rate) && !name.ends_with("ratio"));
        let bars: Vec<_> = rates.filter_map(|(name, value)| Some((label(name, rate), value.as_f64()?))).collect();
        (!bars.is_empty()).then_some((unit, bars))
    };
    if let Some((unit, bars)) = RATES.into_iter().find_map(bars_of) {
        save("throughput.svg", &|area| throughput(area, unit, &bars))?;
    }

    let by_percentile = |name: &str| {
        let values = PERCENTILES.iter().map_while(|(key, _)| number(&format!("{name}.{key}")));
        (label(name, "publishToConsumeUs"), values.enumerate().map(|(x, y)| (x as f64, y.max(1.0))).collect())
    };
    let latencies: Vec<Series> =
        figures.iter().filter_map(|(name, _)| name.strip_suffix(".p50")).map(by_percentile).collect();
    if !latencies.is_empty() {
        save("latency.svg", &|area| latency(area, &latencies))?;
    }

    let mut sizes: Vec<Series> = Vec::new();
    for (name, rows) in
        figures.iter().filter_map(|(name, rows)| Some((name.strip_suffix(".secondsDiskLiveMib")?, rows)))
    {
        let rows: Vec<[f64; 3]> = serde_json::from_value((*rows).clone())?;
        let column = |what, at: usize| (format!("{name}: {what}"), rows.iter().map(|row| (row[0], row[at])).collect());
        sizes.extend([column("on disk", 1), column("needed", 2)]);
    }
    if !sizes.is_empty() {
        save("disk.svg", &|area| disk(area, &sizes))?;
    }
    Ok(())
}
