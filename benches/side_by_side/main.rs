//! What crawlgate costs beside Squid, Traffic Server and mitmproxy, in one run.
//!
//! Name scenarios to run only those, and set `ROUNDS` for another number than 5. It needs Linux and
//! two cores. A peer that is not installed is left out.

#[allow(dead_code, unused_imports)]
#[path = "../../tests/suite/harness/mod.rs"]
mod harness;
#[allow(dead_code, unused_imports)]
#[path = "../load/mod.rs"]
mod load;
mod proxies;
mod scenarios;

use self::proxies::Kind;
use self::scenarios::{Origin, SCENARIOS};

fn main() {
    let rounds = harness::setting("ROUNDS", 5) as usize;
    proxies::pin_load();
    let kinds = Kind::installed();
    let chosen = load::chosen(&SCENARIOS.map(|scenario| scenario.name));

    let names: Vec<_> = kinds.iter().map(|kind| kind.name()).collect();
    println!("| | {} |", names.join(" | "));
    for scenario in SCENARIOS
        .iter()
        .filter(|scenario| chosen.contains(&scenario.name))
    {
        let mut samples = vec![Vec::new(); kinds.len()];
        for round in 0..rounds {
            // Each proxy goes first in its turn.
            for index in (0..kinds.len()).map(|turn| (round + turn) % kinds.len()) {
                if scenario.suits(kinds[index]) {
                    samples[index].push(load::block_on(async {
                        let origin = Origin::start();
                        scenario.measure(&origin, &kinds[index].start()).await
                    }));
                }
            }
        }
        let median =
            |figures: &mut Vec<f64>| (!figures.is_empty()).then(|| load::quantile(figures, 0.5));
        let medians: Vec<_> = samples.iter_mut().map(median).collect();
        let own = medians[0].unwrap();
        let beside = |figure: f64| format!("{figure:.1} ({:.1}×)", figure / own);
        let cells: Vec<_> = medians[1..]
            .iter()
            .map(|figure| figure.map_or(String::new(), beside))
            .collect();
        println!("| {} | {own:.1} | {} |", scenario.figure, cells.join(" | "));
    }
}
