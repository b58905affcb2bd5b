//! Requests over time, as stacked bars.

use maud::{Markup, html};

use super::links::Scope;
use crate::admin::show::number;
use crate::record::{Counts, DAY, Report};
use crate::rules::decision::WORDS;

const HEIGHT: f64 = 100.0;

pub fn chart(report: &Report, scope: Scope) -> Markup {
    let range = scope.range;
    let mut bars = vec![Counts::default(); (range.length / range.step) as usize];
    for (time, counts) in &report.timeline {
        if let Some(bar) = bars.get_mut(((time - report.since) / range.step) as usize) {
            bar.iter_mut()
                .zip(counts)
                .for_each(|(sum, count)| *sum += count);
        }
    }
    let top = round_up(bars.iter().map(|bar| bar.iter().sum()).max().unwrap_or(0));
    let label = |bar: usize| {
        let time = jiff::Timestamp::from_millisecond(report.since + bar as i64 * range.step)
            .unwrap_or_default();
        let form = if range.step >= DAY {
            "%-d %b"
        } else if range.length > DAY {
            "%a %H:%M"
        } else {
            "%H:%M"
        };
        time.strftime(form).to_string()
    };
    let sums = WORDS
        .iter()
        .enumerate()
        .map(|(at, word)| (word, bars.iter().map(|bar| bar[at]).sum::<i64>()));
    html! {
        figure .chart {
            div .y-axis { span { (number(top)) } span { (number(top / 2)) } span { "0" } }
            svg viewBox=(format!("0 0 {} {HEIGHT}", bars.len())) preserveAspectRatio="none" role="img" aria-label="Requests over time" {
                @for y in [0.0, HEIGHT / 2.0, HEIGHT] { line x1="0" x2=(bars.len()) y1=(y) y2=(y) {} }
                @for (x, bar) in bars.iter().enumerate() { (stack(x, bar, top, &label(x))) }
            }
            div .x-axis { @for third in 0..3 { span { (label(bars.len() * third / 3)) } } span { "now" } }
            figcaption {
                @for (word, sum) in sums.filter(|&(_, sum)| sum > 0) {
                    a .key.(word) data-key=(word) href=(scope.decisions(&[("decision", word)])) { (word) " " b { (number(sum)) } }
                }
            }
        }
    }
}

fn stack(x: usize, bar: &Counts, top: i64, label: &str) -> Markup {
    let parts: Vec<_> = WORDS
        .iter()
        .zip(bar)
        .filter(|&(_, &count)| count > 0)
        .collect();
    let height = |count: i64| count as f64 / top as f64 * HEIGHT;
    html! {
        g {
            title { (label) @for (word, count) in &parts { "\n" (number(**count)) " " (word) } }
            @for (at, (word, count)) in parts.iter().enumerate() {
                @let up_to: i64 = parts[..=at].iter().map(|(_, count)| **count).sum();
                rect .(word) x=(format!("{x}.12")) width="0.76" y=(format!("{:.2}", HEIGHT - height(up_to))) height=(format!("{:.2}", height(**count))) {}
            }
        }
    }
}

/// A round number whose half is round too.
fn round_up(peak: i64) -> i64 {
    let candidates =
        (0..18).flat_map(|power| [2, 4, 6, 8, 10].map(|digit| digit * 10_i64.pow(power)));
    candidates
        .into_iter()
        .find(|&round| round >= peak)
        .unwrap_or(peak)
}
