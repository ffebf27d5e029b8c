//! The figures as a table, as JSON and as a chart.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::timing::Times;

/// What one call does.
#[derive(Clone, Copy)]
pub enum Rate {
    Operations(usize),
    Bytes(usize),
    /// Only its time counts.
    Time,
}

pub struct Figure {
    pub work: String,
    pub ours: (Rate, Times),
    pub peer: Option<(String, Rate, Times)>,
}

impl Rate {
    fn per_second(self, times: Times) -> f64 {
        match self {
            Rate::Operations(amount) | Rate::Bytes(amount) => amount as f64 / times.median,
            Rate::Time => 1.0 / times.median,
        }
    }

    fn show(self, times: Times) -> String {
        let value = match self {
            Rate::Operations(_) => format!("{:.0} TFLOP/s", self.per_second(times) / 1e12),
            Rate::Bytes(_) => format!("{:.2} TB/s", self.per_second(times) / 1e12),
            Rate::Time if times.median < 1e-3 => format!("{:.2} µs", times.median * 1e6),
            Rate::Time => format!("{:.2} s", times.median),
        };
        format!("{value} ±{:.1}%", 50.0 * times.spread / times.median)
    }
}

impl Figure {
    /// Above 1, ours is faster.
    fn ratio(&self) -> Option<f64> {
        self.peer
            .as_ref()
            .map(|(_, rate, times)| self.ours.0.per_second(self.ours.1) / rate.per_second(*times))
    }
}

/// The cells of its row of the table.
pub fn row(figure: &Figure) -> [String; 5] {
    let (name, speed) =
        figure.peer.as_ref().map(|(name, rate, times)| (name.clone(), rate.show(*times))).unwrap_or_default();
    let ratio = figure.ratio().map(|ratio| format!("{ratio:.3}")).unwrap_or_default();
    [figure.work.clone(), figure.ours.0.show(figure.ours.1), name, speed, ratio]
}

/// A line for each sweep, with the geometric mean of its ratios and the worst of them. A figure is in a sweep if its work
/// is named `SWEEP: SHAPE`.
fn sweeps(figures: &[Figure]) -> Vec<String> {
    let mut sweeps: BTreeMap<&str, Vec<(f64, &str)>> = BTreeMap::new();
    for figure in figures {
        if let (Some((sweep, shape)), Some(ratio)) = (figure.work.split_once(": "), figure.ratio()) {
            sweeps.entry(sweep).or_default().push((ratio, shape));
        }
    }
    let line = |(sweep, ratios): (&str, Vec<(f64, &str)>)| -> Option<String> {
        let mean = (ratios.iter().map(|(ratio, _)| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let (worst, shape) = ratios.iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(format!(
            "\n{sweep}: a geometric mean of {mean:.3} over {} shapes, and at worst {worst:.3}, at {shape}",
            ratios.len()
        ))
    };
    sweeps.into_iter().filter_map(line).collect()
}

pub fn table(figures: &[Figure]) -> String {
    let heading = [["Work", "Croqtile", "Peer", "Its figure", "Speed ratio"], ["---"; 5]]
        .map(|row| row.map(String::from));
    let rows: Vec<[String; 5]> = heading.into_iter().chain(figures.iter().map(row)).collect();
    let width =
        |column: usize| -> usize { rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0) };
    let line = |row: &[String; 5]| -> String {
        (0..5).map(|at| format!("| {:1$} ", row[at], width(at))).collect::<String>() + "|"
    };
    rows.iter().map(line).chain(sweeps(figures)).collect::<Vec<String>>().join("\n")
}

pub fn json(figures: &[Figure]) -> String {
    let times = |times: &Times| -> Value {
        json!({ "median_seconds": times.median, "interquartile_seconds": times.spread })
    };
    let object = |figure: &Figure| -> Value {
        let mut object = times(&figure.ours.1);
        object["work"] = json!(figure.work);
        object["peer"] = Value::Null;
        if let Some((name, _, peer_times)) = &figure.peer {
            object["peer"] = times(peer_times);
            object["peer"]["name"] = json!(name);
            object["peer"]["speed_ratio"] = json!(figure.ratio());
        }
        object
    };
    format!("{:#}", figures.iter().map(object).collect::<Value>())
}

/// A bar for each ratio, as SVG.
pub fn chart(figures: &[Figure]) -> String {
    const LEFT: f64 = 480.0;
    const UNIT: f64 = 220.0;
    let bars: Vec<(String, f64)> = figures
        .iter()
        .filter_map(|figure| {
            Some((format!("{}, against {}", figure.work, figure.peer.as_ref()?.0), figure.ratio()?))
        })
        .collect();
    let height = 20 * bars.len() + 40;
    let parity = LEFT + UNIT;
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="900" height="{height}" font-family="sans-serif" font-size="12">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_string(),
    ];
    for ((label, ratio), top) in bars.iter().zip((30..).step_by(20)) {
        lines.push(format!(r#"<text x="{}" y="{}" text-anchor="end">{label}</text>"#, LEFT - 8.0, top + 11));
        lines.push(format!(
            r#"<rect x="{LEFT}" y="{top}" width="{:.0}" height="14" fill="steelblue"/>"#,
            UNIT * ratio.min(1.9)
        ));
        lines.push(format!(r#"<text x="{}" y="{}" fill="white">{ratio:.2}</text>"#, LEFT + 4.0, top + 11));
    }
    lines.push(format!(r#"<path d="M{parity} 24V{height}" stroke="black"/><text x="{parity}" y="16" text-anchor="middle">as fast as the peer</text></svg>"#));
    lines.join("\n")
}
