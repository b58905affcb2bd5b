"""What a real n8n does behind crawlgate, as the mock sites measure it."""

import itertools
import json
import sqlite3
import statistics
import sys
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from layout import DIRECT_HOST, GATE_ADDRESS, OPENER, SITES_ADDRESS, Layout, run
from sites import CRAWL_DELAY, LONG_DELAY, SILENCE


class Rehearsal(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = cls.enterClassContext(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        cls.layout = Layout(Path(folder), *sys.argv[1:4])
        cls.layout.wait_for_n8n()
        cls.call, cls.pages = cls.layout.call, cls.layout.sites.pages
        print("n8n", cls.layout.n8n("--version").strip())

    def paths(self, host):
        return [visit.path for visit in self.pages(host)]

    def assert_paced(self, host, count, gap=CRAWL_DELAY):
        times = [visit.at for visit in self.pages(host)]
        gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
        print(f"\n{len(times)} pages, {min(gaps):.3f} s to {max(gaps):.3f} s apart")
        self.assertEqual(len(times), count)
        self.assertGreaterEqual(min(gaps), gap)

    def last_execution(self):
        """As the editor shows it. n8n stores each value once, and refers to it by its number."""
        time.sleep(2)
        with closing(sqlite3.connect(self.layout.folder / ".n8n/database.sqlite")) as database:
            query = "SELECT data FROM execution_data ORDER BY executionId DESC"
            values = json.loads(database.execute(query).fetchone()[0])

        def whole(value):
            if isinstance(value, dict):
                return {key: referred(item) for key, item in value.items()}
            return [referred(item) for item in value] if isinstance(value, list) else value

        def referred(item):
            return whole(values[int(item)]) if isinstance(item, str) else item

        return whole(values[0])["resultData"]

    def test_the_editor_is_reachable_and_n8n_has_no_key(self):
        with OPENER.open("http://127.0.0.1:5678/", timeout=20) as page:
            self.assertIn(b"n8n", page.read())
        shared = self.layout.folder / "trust"
        self.assertEqual(sorted(path.name for path in shared.iterdir()), ["adapters", "ca.pem"])
        self.assertNotIn("PRIVATE", (shared / "ca.pem").read_text())
        self.assertEqual(self.layout.crawlgate("health"), "ok\n")

    def test_http_request_fetches_an_allowed_https_page(self):
        answer = self.call("fetch", "https://ok.site.test/a")
        self.assertEqual(answer, (200, [{"data": "page /a"}]))
        self.assertEqual([visit.via for visit in self.pages("ok.site.test")], ["1.1 crawlgate"])

    def test_a_disallowed_page_fails_with_a_message_that_names_the_rule(self):
        self.assertEqual(self.call("fetch", "https://no.site.test/private/a")[0], 500)
        error = self.last_execution()["error"]
        print(f"\n{error['message']} | {error['description']}")
        self.assertIn('says "Disallow: /private/"', error["description"])
        self.assertEqual(self.paths("no.site.test"), [])

    def assert_all_come_out(self, workflow, host, count):
        status, items = self.call(workflow, *(f"https://{host}/{n}" for n in range(count)))
        self.assertEqual((status, items), (200, [{"data": f"page /{n}"} for n in range(count)]))

    def test_long_lists_come_out_whole_and_let_another_workflow_in(self):
        host = "slow.site.test"
        with ThreadPoolExecutor() as pool:
            long = pool.submit(self.assert_all_come_out, "fetch", host, 100)
            timed = pool.submit(self.assert_all_come_out, "timed", "slow-too.site.test", 20)
            while len(self.pages(host)) < 3 and not long.done():
                time.sleep(0.1)
            before = len(self.pages(host))
            self.assertEqual(self.call("other", f"https://{host}/other")[0], 200)
            turns = self.paths(host).index("/other") - before + 1
            print(f"\nthe other workflow's item took turn {turns} after it came")
            timed.result()
            long.result()
        self.assertLessEqual(turns, 3)
        self.assert_paced(host, 101, LONG_DELAY)
        self.assert_paced("slow-too.site.test", 20, LONG_DELAY)
        time.sleep(1)
        for job, count in [("fetch", 100), ("Prices in €", 1)]:
            filters = ["--host", host, "--job", job]
            lines = self.layout.crawlgate("log", *filters, "--format", "json").splitlines()
            self.assertEqual([json.loads(line)["job"] for line in lines], [job] * count)

    def test_a_silent_site_and_a_silent_tunnelled_api_both_meet_the_nodes_time_out(self):
        for host in ("silent.site.test", "api.openai.com"):
            self.assertEqual(self.call("timed", f"https://{host}/silent")[0], 500)
            (visit,) = self.pages(host)
            waited = time.monotonic() - visit.at
            error = self.last_execution()["error"]
            print(f"\n{host}, after {waited:.1f} s: {error['message']} | {error['httpCode']}")
            self.assertEqual(error["httpCode"], "ECONNABORTED")
            self.assertTrue(9 < waited < SILENCE)
            self.assertEqual([name for name in visit.header_names if "crawlgate" in name], [])

    def test_two_workflows_share_one_pace(self):
        def call(name):
            return self.call(name, *(f"https://both.site.test/{name}/{n}" for n in range(5)))[0]

        with ThreadPoolExecutor() as pool:
            self.assertEqual(list(pool.map(call, ["fetch", "other"])), [200, 200])
        self.assert_paced("both.site.test", 10)

    def test_rss_read_is_covered(self):
        for scheme in ("https", "http"):
            _, (item,) = self.call("rss", f"{scheme}://rss.site.test/feed")
            self.assertEqual(item["title"], "news")
            self.assertEqual(self.call("rss", f"{scheme}://rss.site.test/private/feed")[0], 500)
        self.assertEqual(self.paths("rss.site.test"), ["/feed"] * 2)
        self.assert_paced("rss.site.test", 2)

    def test_a_code_nodes_http_helper_is_covered(self):
        allowed = self.call("helper", "https://code.site.test/a")
        self.assertEqual(allowed, (200, [{"data": "page /a"}]))
        _, (refused,) = self.call("helper", "https://code.site.test/private/a")
        self.assertIn("403", refused["error"])
        self.assertEqual(self.paths("code.site.test"), ["/a"])

    def test_a_tunnelled_api_host_is_untouched(self):
        urls = [f"https://api.github.com/{n}" for n in range(5)]
        self.assertEqual(self.call("fetch", *urls)[0], 200)
        visits = [visit for visit in self.layout.sites.visits if visit.host == "api.github.com"]
        self.assertEqual([visit.via for visit in visits], [None] * 5)
        self.assertLess(visits[-1].at - visits[0].at, 4)

    def test_api_calls_pass_whatever_robots_txt_answers_and_pages_are_still_refused(self):
        for host in ("closed.site.test", "locked.site.test", "down-api.site.test"):
            for _ in ("before the host has been crawled", "and after"):
                for workflow in ("post", "bearer", "key"):
                    answer = self.call(workflow, f"https://{host}/v1")
                    self.assertEqual(answer, (200, [{"data": "page /v1"}]), (host, workflow))
                self.assertEqual(self.call("fetch", f"https://{host}/page")[0], 500)
            seen = [(visit.method, visit.path) for visit in self.pages(host)]
            self.assertEqual(seen, [("POST", "/v1"), ("GET", "/v1"), ("GET", "/v1")] * 2)

    def test_300_posts_take_at_most_twice_as_long_as_direct(self):
        def seconds(host):
            start = time.monotonic()
            self.assert_all_come_out("post", host, 300)
            return time.monotonic() - start

        self.open_the_network()
        rounds = [(seconds("closed-api.site.test"), seconds(DIRECT_HOST)) for _ in range(3)]
        proxied, direct = map(statistics.median, zip(*rounds, strict=True))
        print(f"\n300 POSTs: {proxied:.2f} s through crawlgate, {direct:.2f} s direct")
        self.assertEqual({visit.via for visit in self.pages(DIRECT_HOST)}, {None})
        self.assertEqual({v.via for v in self.pages("closed-api.site.test")}, {"1.1 crawlgate"})
        self.assertLessEqual(proxied, 2 * direct)

    def open_the_network(self):
        run(self.layout.in_closed(["ip", "route", "add", SITES_ADDRESS, "via", GATE_ADDRESS]))
        self.addCleanup(run, self.layout.in_closed(["ip", "route", "del", SITES_ADDRESS]))

    def test_a_storage_host_that_answers_403_for_robots_txt_is_fetched(self):
        self.assertEqual(self.call("fetch", "https://bucket.s3.amazonaws.com/file")[0], 200)

    def test_a_code_node_that_goes_direct_reaches_nothing_unless_the_network_is_open(self):
        url = f"http://{SITES_ADDRESS}/private/a"
        self.assertEqual(self.call("direct", url), (200, [{"outcome": "ENETUNREACH"}]))
        self.assertEqual(self.paths(SITES_ADDRESS), [])

        self.open_the_network()
        self.assertEqual(self.call("direct", url), (200, [{"outcome": "200"}]))

    def test_the_guides_workflow_branches_on_the_reason(self):
        urls = ["branch.site.test/a", "branch.site.test/private/a", "down.site.test/"]
        self.call("branch", *(f"https://{url}" for url in urls))
        runs = self.last_execution()["runData"]
        ends = ["Use the page", "Skip it for good", "Try later, or mend"]
        items = [item["json"] for end in ends for item in runs[end][0]["data"]["main"][0]]
        reasons = [item["headers"].get("crawlgate-reason") for item in items]
        self.assertEqual(reasons, [None, "robots-disallow", "robots-unreachable"])


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1] + sys.argv[4:], verbosity=2, warnings="ignore")
