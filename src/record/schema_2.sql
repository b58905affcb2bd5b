-- From format 1 to 2. A process of the earlier release may still be writing, so its statements must keep working.
-- Nothing here may read every decision: the record is locked meanwhile.

-- The version of an origin's robots.txt that each agent name was last served.
CREATE TABLE robots_names (
    origin TEXT NOT NULL,
    name TEXT NOT NULL, -- in lower case; empty for no name, and * for any name that has no row
    version INTEGER NOT NULL, -- robots_versions.id
    last_seen INTEGER NOT NULL,
    PRIMARY KEY (origin, name)
) WITHOUT ROWID;
INSERT INTO robots_names SELECT origin, '*', max(id), last_seen FROM robots_versions GROUP BY origin;

-- Tells pruning whether a text is still in use.
CREATE INDEX robots_versions_by_digest ON robots_versions (digest, host);

-- The site's own status: null if it gave none, and 0 in a row of release 0.1.0.
ALTER TABLE decisions ADD COLUMN site_status INTEGER DEFAULT 0;
ALTER TABLE decisions ADD COLUMN is_challenge INTEGER NOT NULL DEFAULT 0;

-- What the sites themselves answered.
CREATE TABLE answers (
    hour INTEGER NOT NULL,
    host TEXT NOT NULL,
    client TEXT NOT NULL,
    status INTEGER NOT NULL,
    count INTEGER NOT NULL,
    challenges INTEGER NOT NULL,
    PRIMARY KEY (hour, host, client, status)
) WITHOUT ROWID;

-- The rows of format 1 that `answers` does not count yet. The writer works them off.
CREATE TABLE unsummed (first_id INTEGER NOT NULL, last_id INTEGER NOT NULL);
INSERT INTO unsummed SELECT id, (SELECT max(id) FROM decisions) FROM decisions ORDER BY id LIMIT 1;

-- When the request was written to the site. Filters, order, hours and losses.time go by `at`.
ALTER TABLE decisions ADD COLUMN sent INTEGER;
ALTER TABLE decisions ADD COLUMN at INTEGER AS (coalesce(sent, time));
ALTER TABLE decisions ADD COLUMN user_agent TEXT;
ALTER TABLE decisions ADD COLUMN bytes INTEGER; -- null until the body has ended
ALTER TABLE decisions ADD COLUMN counts_for_gaps INTEGER NOT NULL DEFAULT 0;
ALTER TABLE decisions ADD COLUMN is_fetched INTEGER NOT NULL DEFAULT 0; -- the client got the whole page

-- The rows that the end of a body, or a stop, may still change.
CREATE TABLE amendable (key INTEGER PRIMARY KEY, decision_id INTEGER NOT NULL);

-- Each request for a robots.txt, under the host that got it.
CREATE TABLE robots_fetches (
    sent INTEGER NOT NULL,
    host TEXT NOT NULL,
    url TEXT NOT NULL,
    user_agent TEXT NOT NULL,
    status INTEGER
);
CREATE INDEX robots_fetches_by_time ON robots_fetches (sent);

ALTER TABLE decisions ADD COLUMN is_with_page INTEGER NOT NULL DEFAULT 0; -- a file that went with its page
ALTER TABLE decisions ADD COLUMN permit TEXT; -- its reason, however the request ended

-- The writes of a request before its last, which is the one in its decision.
CREATE TABLE earlier_writes (
    sent INTEGER NOT NULL,
    host TEXT NOT NULL,
    method TEXT NOT NULL,
    url TEXT,
    user_agent TEXT,
    status INTEGER,
    gap_ms INTEGER,
    crawl_delay_ms INTEGER,
    is_with_page INTEGER NOT NULL,
    permit TEXT
);
CREATE INDEX earlier_writes_by_host ON earlier_writes (host, sent);

-- When the settings kept requests out of the record.
CREATE TABLE omissions (
    hour INTEGER NOT NULL,
    kind INTEGER NOT NULL, -- 0: not all were recorded; 1: the other replicas' were not shared
    first_sent INTEGER NOT NULL,
    last_sent INTEGER NOT NULL,
    PRIMARY KEY (hour, kind)
) WITHOUT ROWID;

-- The name in Crawlgate-Job.
ALTER TABLE decisions ADD COLUMN job TEXT;

-- Both are null unless the cache served the request: as a hit, or after a revalidation.
ALTER TABLE decisions ADD COLUMN is_hit INTEGER;
ALTER TABLE decisions ADD COLUMN bytes_spared INTEGER;

-- What the cache spared the sites.
CREATE TABLE savings (
    hour INTEGER NOT NULL,
    host TEXT NOT NULL,
    client TEXT NOT NULL,
    hits INTEGER NOT NULL,
    revalidations INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    PRIMARY KEY (hour, host, client)
) WITHOUT ROWID;

-- What pacing would have done. would_wait_ms is null unless the client was in report mode.
ALTER TABLE decisions ADD COLUMN would_wait_ms INTEGER;
ALTER TABLE decisions ADD COLUMN would_meet TEXT;

-- The decisions of report mode.
CREATE TABLE forecasts (
    hour INTEGER NOT NULL,
    host TEXT NOT NULL,
    client TEXT NOT NULL,
    job TEXT NOT NULL, -- empty for none
    obstacle TEXT NOT NULL, -- the reason of a refusal, or else would_meet; empty for none
    count INTEGER NOT NULL,
    max_wait_ms INTEGER NOT NULL,
    PRIMARY KEY (hour, host, client, job, obstacle)
) WITHOUT ROWID;

-- How far the stream of the replicas' batches has been read, and how many decisions it had taken by then.
CREATE TABLE stream_position (id INTEGER PRIMARY KEY CHECK (id = 1), entry TEXT NOT NULL, decisions INTEGER NOT NULL);

-- The last batch of each process that shares its decisions, so that none is stored twice.
CREATE TABLE last_batches (process INTEGER PRIMARY KEY, number INTEGER NOT NULL, time INTEGER NOT NULL);

-- The runs that came through the stream.
CREATE TABLE foreign_runs (id TEXT PRIMARY KEY) WITHOUT ROWID;

-- The replicas' requests that a slow site has not answered yet.
CREATE TABLE open_requests (
    key INTEGER PRIMARY KEY,
    process INTEGER NOT NULL,
    time INTEGER NOT NULL, -- when it was stored
    decision_id INTEGER, -- its stand-in, once its process has fallen silent
    entry TEXT NOT NULL -- until then, that stand-in as JSON
);
CREATE INDEX open_requests_by_decision ON open_requests (decision_id, process);
