//! The waits that report mode foresees, and what `report` makes of them.

use serde_json::Value;

use crate::harness::*;

/// Runs workers that each await their answers, and returns the job's largest value of `field`.
fn longest(mode: &str, field: &str, workers: usize, pages: usize) -> f64 {
    let proxy = Proxy::start(&format!("mode = '{mode}'"));
    let site = Site::https("a.test", "User-agent: *\nCrawl-delay: 0.5");
    site.on(ANY_PAGE, [Step::Sleep(ms(200)), ok("page")]);
    let tunnels: Vec<_> = (0..workers).map(|_| proxy.tunnel(&site)).collect();
    std::thread::scope(|scope| {
        for mut wire in tunnels {
            scope.spawn(move || assert!((0..pages).all(|_| wire.get("/").outcome() == "200")));
        }
    });
    let decisions = proxy.home.recorded(workers * pages, &[]);
    let waits = decisions.iter().map(|row| row[field].as_u64().unwrap());
    waits.max().unwrap() as f64
}

#[test]
fn the_longest_foreseen_wait_is_within_a_fifth_of_the_enforced_one() {
    for (workers, pages) in [(1, 4), (6, 2)] {
        // A busy machine adds to either wait, so the closest of a few tries counts.
        let is_close = |_| {
            let foreseen = longest("report", "would_wait_ms", workers, pages);
            let met = longest("enforce", "wait_ms", workers, pages);
            println!("{workers} at a time: {foreseen} ms were foreseen, and {met} ms met");
            (foreseen - met).abs() <= met / 5.0
        };
        assert!((0..3).any(is_close));
    }
}

#[test]
fn report_names_the_jobs_that_would_meet_a_limit_and_what_it_refused_all_the_same() {
    let hosts = "hosts = [{match = 'b.test', action = 'block'}]";
    let clients = [client("ann", "mode = 'report'"), client("bob", "")].concat();
    let proxy = Proxy::start(&format!("{hosts}{clients}"));
    let site = Site::http("a.test", &format!("{PRIVATE}Crawl-delay: 100"));
    let send = |site, path, headers: &[&str]| {
        proxy.send(
            "GET",
            site,
            path,
            &[&[&*as_client("ann")], headers].concat(),
        )
    };
    let gate = Gate::default();
    site.on("/held", [gate.step(), ok("")]);
    let together = [(); 4].map(|()| send(&site, "/held", &["Crawlgate-Job: prices"]));
    eventually("the requests", || (site.pages().len() == 4).then_some(()));
    gate.open();
    for mut wire in together {
        wire.response();
    }
    send(
        &site,
        "/",
        &["Crawlgate-Job: adapted", "Crawlgate-Timeout: 5"],
    )
    .response();
    send(&site, "/private/a", &[]).response();
    let blocked = Site::http("b.test", "");
    send(&blocked, "/", &[]).response();
    proxy
        .send("GET", &site, "/", &[&as_client("bob")])
        .response();

    let decisions = proxy.home.recorded(8, &[]);
    let hundreds = |row: &Value| Some((row["would_wait_ms"].as_u64()? + 30_000) / 100_000);
    let mut waits: Vec<_> = decisions.iter().map(hundreds).collect();
    waits[..4].sort();
    assert_eq!(waits[..7], [0, 1, 2, 3, 1, 0, 0].map(Some));
    assert_eq!(waits[7], None, "bob is enforced");

    // The hourly sums serve the first, and the decisions themselves the second.
    for since in ["7d", "2m"] {
        let ended = proxy.home.call(&["report", "--since", since]);
        let section = |title| {
            let found = ended.ok().split("\n\n").find(|it| it.starts_with(title));
            found.unwrap_or_else(|| panic!("no {title}: {ended:?}"))
        };
        assert!(section("Jobs that would need").contains("\"prices\" at a.test: 2 requests"));
        assert!(section("Jobs that would lose").contains("1 request would meet max_wait"));
        assert!(section("Refused in spite").contains("b.test: 1 request got host-blocked"));
        assert!(!ended.stdout.contains("adapted"));
        let json = proxy
            .home
            .call(&["report", "--since", since, "--format", "json"]);
        let longest = &json_lines(json.ok())[0]["hosts"][0]["max_would_wait_ms"];
        assert!((270_000..400_000).contains(&longest.as_u64().unwrap()));
    }
}
