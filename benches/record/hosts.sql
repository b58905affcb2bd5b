-- A broad crawl in format 2: one page from each of a million hosts, over the last 20 hours.
-- A tenth of the pages are refused, and a twentieth are lost. One robots.txt in 50 has changed.
PRAGMA synchronous = OFF;
PRAGMA cache_size = -1000000;
BEGIN;

INSERT INTO decisions (id, time, sent, client, method, host, url, agent, decision, reason, rule, line,
    status, site_status, wait_ms, robots, lacks_contact)
WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 1000000),
requests AS (
    -- The names are seeded, and in no order.
    SELECT id, unixepoch() * 1000 - (1000000 - id) * 72 AS time, 'site-' || (id * 611953 % 1000000) || '.example' AS host,
        id % 10 = 0 AS is_refused, id % 20 = 1 AS is_lost
    FROM ids
)
SELECT id, time, iif(is_refused OR is_lost, NULL, time), 'crawler', 'GET', host, 'https://' || host || '/about', 'AcmeBot',
    CASE WHEN is_refused THEN 'refused' WHEN is_lost THEN 'failed' ELSE 'allowed' END,
    CASE WHEN is_refused THEN 'robots-disallow' WHEN is_lost THEN 'upstream-timeout' END,
    iif(is_refused, 'Disallow: /about', NULL), iif(is_refused, 2, NULL),
    CASE WHEN is_refused THEN 403 WHEN is_lost THEN 504 ELSE 200 END, iif(is_refused OR is_lost, NULL, 200), 0, id % 1000, 0
FROM requests;

INSERT INTO totals
SELECT time / 3600000, host, client, decision, coalesce(reason, ''), 1, 0, 0, 0, NULL, NULL, NULL, id, id FROM decisions ORDER BY 1, 2;
INSERT INTO answers SELECT time / 3600000, host, client, site_status, 1, 0 FROM decisions WHERE site_status NOT NULL ORDER BY 1, 2;
INSERT INTO losses SELECT client, '', host, url, 0, time, id FROM decisions WHERE decision = 'failed';
INSERT INTO last_sends SELECT host, sent, zeroblob(8) FROM decisions WHERE sent NOT NULL ORDER BY 1;

INSERT INTO robots_texts SELECT robots, CAST('User-agent: *' || char(10) || 'Disallow: /about' AS BLOB) FROM decisions WHERE id <= 1000;
INSERT INTO robots_versions
SELECT id, host, 'https://' || host, robots, time, time, iif(id % 50, NULL, 'added "Disallow: /about"') FROM decisions;
INSERT INTO robots_names SELECT origin, 'acmebot', id, last_seen FROM robots_versions ORDER BY 1;
INSERT INTO robots_fetches SELECT first_seen, host, origin || '/robots.txt', 'AcmeBot', 200 FROM robots_versions;
INSERT INTO rule_hits SELECT host, robots, line, 1 FROM decisions WHERE line NOT NULL;

UPDATE next_id SET id = 1000001;
COMMIT;
