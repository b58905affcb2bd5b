-- A month of a busy team: 5 million decisions, 5 clients, and 1,000 hosts of which a few get most.
-- Most hosts are visited in most hours, which is the hard case for the hourly totals.
PRAGMA synchronous = OFF;
PRAGMA cache_size = -1000000;
BEGIN;

CREATE TEMP TABLE sites (rank INTEGER PRIMARY KEY, host, client, crawl_delay_ms, refused_per_mille);
INSERT INTO sites VALUES
    (0, 'shop.example', 'prices', 2000, 30), (1, 'news.example', 'research', 1000, 4),
    (2, 'api.acme.example', 'n8n', NULL, 0), (3, 'jobs.example', 'job-board', 5000, 420),
    (4, 'forum.example', 'legacy-crawler', NULL, 150), (5, 'docs.example', 'research', NULL, 0),
    (6, 'flats.example', 'prices', 10000, 12), (7, 'weather.example', 'n8n', NULL, 0);
INSERT INTO sites
WITH RECURSIVE ranks (rank) AS (SELECT 8 UNION ALL SELECT rank + 1 FROM ranks WHERE rank < 999)
SELECT rank, 'site-' || rank || '.example', iif(rank % 3, 'research', 'prices'), iif(rank % 6, NULL, 10000), iif(rank % 40, 0, 90)
FROM ranks;

INSERT INTO decisions
WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 5000000),
-- Seeded draws, and a clock that runs unevenly so that each day has a busy part.
draws AS (
    SELECT id, (id * 2654435761 % 4294967296) / 4294967296.0 AS u, id * id % 1000003 % 1000 AS luck,
        (id - 5000000) * 518.4 AS even, abs(id % 166667 - 83333) / 83333.0 AS phase
    FROM ids
),
requests AS (
    SELECT id, luck, sites.*,
        CAST(unixepoch('subsec') * 1000 + even - 14000000 * (1 - phase * phase * (3 - 2 * phase)) AS INTEGER) AS time,
        CASE WHEN rank = 2 THEN 'exempt'
            WHEN luck < refused_per_mille THEN iif(client = 'legacy-crawler', 'would-refuse', 'refused')
            WHEN luck = 999 AND id % 7 = 0 THEN 'failed'
            WHEN luck = 998 AND rank = 6 THEN 'abandoned'
            ELSE 'allowed' END AS decision
    FROM draws JOIN sites ON rank = CAST(1000 * u * u * u * u AS INTEGER)
)
SELECT id, time, client, NULL, 'GET', host,
    'https://' || host || CASE WHEN decision = 'exempt' THEN '' WHEN decision LIKE '%refuse%' THEN '/search?q=' || (id % 9973)
        ELSE '/catalog/' || luck || '/item-' || id END,
    'AcmeBot', decision,
    CASE WHEN decision LIKE '%refuse%' THEN 'robots-disallow' WHEN decision = 'failed' THEN 'upstream-timeout' END,
    iif(decision LIKE '%refuse%', 'Disallow: /search', NULL), iif(decision LIKE '%refuse%', 4, NULL),
    CASE decision WHEN 'refused' THEN 403 WHEN 'failed' THEN 504 WHEN 'abandoned' THEN NULL
        ELSE iif(rank = 7 AND luck > 985, 429, 200) END,
    iif(decision IN ('allowed', 'abandoned') AND luck % 3, luck * 4, 0),
    CASE decision WHEN 'exempt' THEN 'our own API' WHEN 'failed' THEN 'https://' || host || ' did not answer within 300s' END,
    iif(decision IN ('refused', 'abandoned'), NULL, iif(rank IN (2, 4), 40, coalesce(crawl_delay_ms, 1000)) + 60 + luck * 9),
    crawl_delay_ms, iif(decision = 'exempt', NULL, 2), client = 'legacy-crawler'
FROM requests;

INSERT INTO totals
SELECT time / 3600000, host, client, decision, coalesce(reason, ''), count(*), sum(status IS 429), sum(lacks_contact), 0,
    min(gap_ms), crawl_delay_ms, iif(decision = 'exempt', cause, NULL), min(id), max(id)
FROM decisions GROUP BY 1, 2, 3, 4, 5;

INSERT OR IGNORE INTO losses
SELECT client, '', host, url, 0, time, id FROM decisions WHERE decision IN ('failed', 'abandoned');

INSERT INTO robots_texts VALUES
    (1, CAST('User-agent: *
Crawl-delay: 1
Disallow: /cart
' AS BLOB)),
    (2, CAST('# Be gentle, please.
User-agent: *
Crawl-delay: 2
Disallow: /search
Disallow: /cart
Disallow: /*?sort=

User-agent: GreedyBot
Disallow: /
' AS BLOB));
INSERT INTO robots_versions
SELECT NULL, host, 'https://' || host, 1, (unixepoch() - 31 * 86400) * 1000, (unixepoch() - 30 * 86400) * 1000, NULL FROM sites;
INSERT INTO robots_versions
SELECT NULL, host, 'https://' || host, 2, (unixepoch() - 30000 - (999 - rank) * 2500) * 1000, unixepoch() * 1000,
    'added "Crawl-delay: 2", "Disallow: /search"; removed "Crawl-delay: 1"'
FROM sites WHERE rank % 25 = 0;
INSERT INTO rule_hits SELECT host, 2, 4, sum(count) FROM totals WHERE reason = 'robots-disallow' GROUP BY host;

UPDATE next_id SET id = 5000001;
COMMIT;
