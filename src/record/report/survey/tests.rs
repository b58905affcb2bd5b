use serde_json::json;

use super::*;
use crate::record::entry::Entry;
use crate::record::fixture::{Fixture, START};
use crate::record::{Filter, Row, findings};
use crate::rules::caching::Saving;

fn entry(time: i64, host: &str, decision: &str, reason: Option<&str>) -> Entry {
    let row = Row {
        time,
        host: host.into(),
        client: "job".into(),
        url: Some(format!("http://{host}/{time}")),
        decision: decision.into(),
        reason: reason.map(str::to_owned),
        ..Row::default()
    };
    Entry {
        row,
        ..Entry::default()
    }
}

/// Three hours of every kind of decision, at 60 hosts of which a few get most.
fn mixed_record() -> Fixture {
    let mut random = fastrand::Rng::with_seed(7);
    let kinds = [
        ("allowed", None),
        ("cached", None),
        ("refused", Some("robots-disallow")),
        ("failed", Some("upstream-dns")),
        ("abandoned", None),
    ];
    let mut record = Fixture::new();
    record.store((0..2000).map(|number| {
        let host = format!("h{}.test", (random.f64().powi(3) * 60.0) as u8);
        let (decision, reason) = kinds[random.usize(..kinds.len())];
        let mut entry = entry(START + number * 5400, &host, decision, reason);
        entry.row.client = format!("client-{}", random.u8(..3));
        entry.row.job = Some(format!("job-{}", random.u8(..4)));
        entry.saving = (decision == "cached").then_some(Saving::Hit(100));
        entry.is_loss = matches!(decision, "failed" | "abandoned").then_some(true);
        entry
    }));
    record
}

fn periods() -> impl Iterator<Item = Period> {
    let of_client = Some("client-1".to_owned());
    [
        (0, None, false),
        (HOUR / 3, of_client, false),
        (HOUR, None, true),
    ]
    .into_iter()
    .map(|(start, client, is_fine)| Period {
        since: START + start,
        client,
        is_fine,
        ..Period::default()
    })
}

#[test]
fn a_survey_has_the_figures_of_the_whole_report() {
    let reader = &mixed_record().reader();
    for period in periods() {
        let whole = reader.report(&period).unwrap();
        let Survey { report, host_count } = reader.survey(&period, 5, Vec::new()).unwrap();
        assert_eq!(host_count, Some(whole.hosts.len()));
        assert!(report.hosts.len() < whole.hosts.len());
        assert_eq!(json!(report.hosts[..5]), json!(whole.hosts[..5]));
        assert_eq!(json!(report.clients), json!(whole.clients));
        assert_eq!(json!(report.cache), json!(whole.cache));
        assert_eq!(report.timeline, whole.timeline);
    }
}

#[test]
fn hosts_are_paged_by_name_and_ranked_as_the_whole_report_has_them() {
    let reader = &mixed_record().reader();
    for period in periods() {
        let whole = reader.report(&period).unwrap();
        let mut names = Vec::from_iter(whole.hosts.into_iter().map(|host| host.host));
        assert_eq!(reader.rank_hosts(&period, |_| true).unwrap().top(99), names);
        names.sort();
        let mut after = "";
        for page in names.chunks(7) {
            assert_eq!(reader.hosts_by_name(&period, after, 7).unwrap(), page);
            after = page.last().unwrap();
        }
    }
}

#[test]
fn jobs_and_causes_add_up_to_their_clients_figures() {
    let reader = &mixed_record().reader();
    let period = periods().find(|period| period.client.is_some()).unwrap();
    let client = &reader.clients(&period).unwrap()[0];
    let works = reader.works(&period).unwrap();
    let jobs = works.jobs.newest_first();
    let sums = jobs.iter().fold([0; 3], |[requests, refused, lost], job| {
        [
            requests + job.requests,
            refused + job.refused,
            lost + job.lost,
        ]
    });
    assert_eq!(jobs.len(), 4);
    assert_eq!(sums, [client.requests, client.refused, client.lost]);
    assert_eq!(
        Vec::from_iter(client.losses.keys()),
        ["left-waiting", "upstream-dns"]
    );
    for (code, &count) in &client.losses {
        let cause = crate::record::LossCause::from_code(code);
        let rows = reader.lost(&period.filter(), cause, None, 1000).unwrap();
        assert_eq!(rows.len() as i64, count);
    }
}

#[test]
fn among_more_hosts_than_are_ranked_the_busy_and_the_troubled_still_show() {
    let mut record = Fixture::new();
    let flood = (0..MAX_RANKED as i64 + 1000).map(|number| {
        let host = format!("h{number}.test");
        entry(START + number, &host, "refused", Some("robots-disallow"))
    });
    let busy = (0..5).map(|number| entry(START + number, "busy.test", "allowed", None));
    let mut hasty = entry(START, "hasty.test", "allowed", None);
    hasty.row.gap_ms = Some(10);
    hasty.row.crawl_delay_ms = Some(1000);
    let api = entry(START, "api.shop.test", "refused", Some("robots-disallow"));
    record.store(flood.chain(busy).chain([hasty, api]));

    let reader = record.reader();
    let period = periods().next().unwrap();
    let Survey { report, host_count } = reader.survey(&period, 1, Vec::new()).unwrap();
    assert_eq!(host_count, None);
    assert!(report.hosts.len() < 20);
    assert_eq!(report.clients[0].requests, MAX_RANKED as i64 + 1007);
    assert_eq!(report.hosts[0].host, "busy.test");
    assert_eq!(report.hosts[0].figures.requests, 5);
    let found = findings(&report);
    let subjects = found.iter().map(|finding| &*finding.items[0].subject);
    assert_eq!(Vec::from_iter(subjects), ["hasty.test", "api.shop.test"]);

    let short_gaps = Filter {
        short_gaps: true,
        ..Filter::default()
    };
    assert_eq!(record.rows(&short_gaps).len(), 1);
}
