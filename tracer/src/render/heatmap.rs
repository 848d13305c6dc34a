//! Draws a [`Heatmap`] as an SVG with no script. Time is on x, latency on y, and count is colour.

use std::io::{self, Write};

use super::event::timestamp;
use crate::analysis::heatmap::{Heatmap, Place, ROWS_PER_DECADE, row_floor};
use crate::text::{count, xml};
use crate::units::Nanos;

const WIDTH: f64 = 1000.0;
const LEFT: f64 = 90.0;
const PLOT_WIDTH: f64 = 880.0;
const PLOT_HEIGHT: f64 = 280.0;
/// Room above a plot for its title, and below it for the time axis.
const ABOVE: f64 = 40.0;
const BELOW: f64 = 50.0;
const LINE: f64 = 20.0;
/// The most characters that fit across the picture.
const LINE_LENGTH: usize = 120;
/// The cell colours run from light to dark, so their order is clear without colour vision.
const COLOURS: [&str; 7] =
    ["#f5c25b", "#f09a3e", "#e56b35", "#c9403f", "#992851", "#611a55", "#27123f"];
const LOST: &str = "#b9c6d2";

/// Dark-theme CSS for the heat map inside the element `parent`. The fullest cells are lightest.
pub(super) fn dark_style(parent: &str) -> String {
    const DARK: [&str; 7] =
        ["#6a3d9a", "#9c3f8f", "#cc4778", "#ed6f55", "#f89c40", "#fbc93d", "#f4f29b"];
    let fills = [("white", "none"), ("#222", "#e4e6ea"), (LOST, "#3d4854")];
    let fills = COLOURS.into_iter().zip(DARK).chain(fills);
    let rules = fills.map(|(light, dark)| format!(r#"{parent} [fill="{light}"]{{fill:{dark}}}"#));
    rules.chain([format!(r##"{parent} [stroke="#ddd"]{{stroke:#363b44}}"##)]).collect()
}

/// Writes one panel per title, then the legend and `remarks`. Pass the titles unescaped.
pub(crate) fn write(
    out: &mut dyn Write,
    heatmap: &Heatmap,
    titles: &[String],
    remarks: &[String],
) -> io::Result<()> {
    let cells = heatmap.cells();
    let picture = Picture::new(heatmap, &cells);
    let panels_end = titles.len() as f64 * (ABOVE + PLOT_HEIGHT + BELOW);
    let height = panels_end + LINE * (3 + remarks.len()) as f64;
    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#222">"##
    )?;
    writeln!(out, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    for (panel, title) in titles.iter().enumerate() {
        let top = panel as f64 * (ABOVE + PLOT_HEIGHT + BELOW) + ABOVE;
        writeln!(out, r#"<g transform="translate({LEFT} {top})">"#)?;
        let own: Vec<_> = cells.iter().copied().filter(|(at, _)| at.panel == panel).collect();
        picture.panel(out, title, &own)?;
        writeln!(out, "</g>")?;
    }
    writeln!(out, r#"<g transform="translate({LEFT} {})">"#, panels_end + LINE)?;
    picture.legend(out)?;
    for (line, remark) in remarks.iter().enumerate() {
        label(out, 0.0, LINE * (line as f64 + 1.5), r##"fill="#b00020""##, remark)?;
    }
    writeln!(out, "</g>\n</svg>")
}

struct Picture<'a> {
    heatmap: &'a Heatmap,
    /// The time from the left edge to the right, in nanoseconds.
    length: f64,
    /// For each colour, the smallest count that is drawn in it.
    shades: Vec<u64>,
    most: u64,
}

impl<'a> Picture<'a> {
    fn new(heatmap: &'a Heatmap, cells: &[(Place, u64)]) -> Self {
        const FEWEST_COLUMNS: u64 = 20;
        let width = heatmap.column_width.0;
        let gaps = heatmap.gaps.iter().map(|(_, until)| until.0 / width);
        let last = cells.iter().map(|(at, _)| at.column).chain(gaps).max().unwrap_or(0);
        let most = cells.iter().map(|&(_, count)| count).max().unwrap_or(1);
        let factor =
            (2_u64..).find(|n| n.saturating_pow(COLOURS.len() as u32) >= most).unwrap_or(2);
        let shades = (0..COLOURS.len() as u32).map(|power| factor.saturating_pow(power));
        Self {
            heatmap,
            length: (last + 1).max(FEWEST_COLUMNS) as f64 * width as f64,
            shades: shades.take_while(|&least| least <= most).collect(),
            most,
        }
    }

    fn x(&self, offset: f64) -> f64 {
        offset / self.length * PLOT_WIDTH
    }

    fn colour(&self, shade: usize) -> &'static str {
        COLOURS[shade * (COLOURS.len() - 1) / (self.shades.len() - 1).max(1)]
    }

    fn panel(&self, out: &mut dyn Write, title: &str, cells: &[(Place, u64)]) -> io::Result<()> {
        let spans = count(cells.iter().map(|(_, count)| count).sum(), "span");
        label(out, 0.0, -12.0, r#"font-weight="bold""#, &format!("{title}  ({spans})"))?;
        for &(from, until) in &self.heatmap.gaps {
            let x = self.x(from.0 as f64);
            let width = self.x(until.since(from).0 as f64).max(2.0);
            writeln!(
                out,
                r#"<rect x="{x:.1}" width="{width:.1}" height="{PLOT_HEIGHT}" fill="{LOST}"/>"#
            )?;
        }
        let decades = || cells.iter().map(|(at, _)| at.row / ROWS_PER_DECADE);
        let lowest = decades().min().unwrap_or(3);
        let highest = decades().max().unwrap_or(3) + 1;
        let row_height = PLOT_HEIGHT / f64::from((highest - lowest) * ROWS_PER_DECADE);
        let y = |row: u32| PLOT_HEIGHT - f64::from(row - lowest * ROWS_PER_DECADE) * row_height;
        for decade in lowest..=highest {
            let y = y(decade * ROWS_PER_DECADE);
            writeln!(out, r##"<path d="M-5 {y:.1}H{PLOT_WIDTH}" stroke="#ddd"/>"##)?;
            let latency = round_time(10_f64.powi(decade.cast_signed()));
            label(out, -9.0, y + 4.0, r#"text-anchor="end""#, &latency)?;
        }
        let column = self.heatmap.column_width.0;
        for &(at, spans) in cells {
            let from = Nanos(at.column * column);
            writeln!(
                out,
                r#"<rect x="{:.2}" y="{:.2}" width="{:.2}" height="{row_height:.2}" fill="{}" shape-rendering="crispEdges"><title>{} of {} to {}, at {from}</title></rect>"#,
                self.x(from.0 as f64),
                y(at.row + 1),
                self.x(column as f64),
                self.colour(self.shades.partition_point(|&least| least <= spans) - 1),
                count(spans, "span"),
                row_floor(at.row),
                row_floor(at.row + 1),
            )?;
        }
        self.axes(out)
    }

    fn axes(&self, out: &mut dyn Write) -> io::Result<()> {
        const MAX_TICKS: f64 = 10.0;
        const CENTRED: &str = r#"text-anchor="middle""#;
        writeln!(
            out,
            r##"<rect width="{PLOT_WIDTH}" height="{PLOT_HEIGHT}" fill="none" stroke="#666"/>"##
        )?;
        let steps = (0..20).flat_map(|power| [1.0, 2.0, 5.0].map(|n| n * 10_f64.powi(power)));
        let step = steps.into_iter().find(|step| step * MAX_TICKS >= self.length);
        let step = step.unwrap_or(self.length);
        for tick in 0..=(self.length / step) as u32 {
            let offset = f64::from(tick) * step;
            let x = self.x(offset);
            writeln!(out, r##"<path d="M{x:.1} {PLOT_HEIGHT}v5" stroke="#666"/>"##)?;
            label(out, x, PLOT_HEIGHT + 19.0, CENTRED, &round_time(offset))?;
        }
        let across = format!("end of the span, as time since {}", timestamp(self.heatmap.origin()));
        label(out, PLOT_WIDTH / 2.0, PLOT_HEIGHT + 38.0, CENTRED, &across)?;
        let upright = format!(r#"{CENTRED} transform="rotate(-90)""#);
        label(out, -PLOT_HEIGHT / 2.0, -66.0, &upright, "latency (log scale)")
    }

    fn legend(&self, out: &mut dyn Write) -> io::Result<()> {
        label(out, 0.0, 0.0, "", "spans in a cell:")?;
        let shades = self.shades.iter().enumerate().map(|(shade, &least)| {
            let greatest = self.shades.get(shade + 1).map_or(self.most, |next| next - 1);
            let range =
                if least == greatest { least.to_string() } else { format!("{least}-{greatest}") };
            (self.colour(shade), range)
        });
        let lost = (!self.heatmap.gaps.is_empty()).then(|| (LOST, "events lost".to_owned()));
        let mut x = 105.0;
        for (colour, text) in shades.chain(lost) {
            writeln!(out, r#"<rect x="{x}" y="-11" width="14" height="14" fill="{colour}"/>"#)?;
            label(out, x + 18.0, 0.0, "", &text)?;
            x += 32.0 + 7.5 * text.len() as f64;
        }
        Ok(())
    }
}

fn label(out: &mut dyn Write, x: f64, y: f64, style: &str, text: &str) -> io::Result<()> {
    let shown = match text.char_indices().nth(LINE_LENGTH) {
        Some((end, _)) => format!("{}…<title>{}</title>", xml(&text[..end]), xml(text)),
        None => xml(text),
    };
    writeln!(out, r#"<text x="{x:.1}" y="{y:.1}" {style}>{shown}</text>"#)
}

fn round_time(nanos: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us"), (1.0, "ns")];
    let unit = units.into_iter().find(|&(size, _)| nanos >= size);
    unit.map_or("0".to_owned(), |(size, unit)| format!("{} {unit}", nanos / size))
}
