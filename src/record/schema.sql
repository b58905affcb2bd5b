-- Format 1. Times are milliseconds since 1970, and an hour is such a time divided by 3,600,000.

CREATE TABLE decisions (
    id INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,
    client TEXT NOT NULL,
    run TEXT,
    method TEXT NOT NULL,
    host TEXT NOT NULL, -- empty if the request named none
    url TEXT,
    agent TEXT,
    decision TEXT NOT NULL,
    reason TEXT,
    rule TEXT,
    line INTEGER,
    status INTEGER,
    wait_ms INTEGER NOT NULL,
    cause TEXT,
    gap_ms INTEGER, -- to the nearest request that was known to have been sent to this host
    crawl_delay_ms INTEGER,
    robots INTEGER, -- robots_texts.digest
    lacks_contact INTEGER NOT NULL
);
CREATE INDEX decisions_by_host ON decisions (host);

-- Grouping millions of decisions takes seconds. The ids also tell where to look for any kind.
CREATE TABLE totals (
    hour INTEGER NOT NULL,
    host TEXT NOT NULL,
    client TEXT NOT NULL,
    decision TEXT NOT NULL,
    reason TEXT NOT NULL, -- empty for none
    count INTEGER NOT NULL,
    answered_429 INTEGER NOT NULL,
    lacks_contact INTEGER NOT NULL,
    short_gaps INTEGER NOT NULL,
    min_gap_ms INTEGER,
    crawl_delay_ms INTEGER, -- as it was at the smallest gap
    exemption TEXT,
    first_id INTEGER NOT NULL,
    last_id INTEGER NOT NULL,
    PRIMARY KEY (hour, host, client, decision, reason)
) WITHOUT ROWID;

CREATE TABLE runs (
    id TEXT NOT NULL UNIQUE,
    client TEXT NOT NULL,
    started INTEGER NOT NULL,
    last_seen INTEGER NOT NULL
);

-- URLs that a client did not get, until it does. Their last decision says why.
CREATE TABLE losses (
    client TEXT NOT NULL,
    run TEXT NOT NULL, -- empty under serve
    host TEXT NOT NULL,
    url TEXT NOT NULL,
    mark INTEGER NOT NULL, -- tells apart URLs that are recorded alike
    time INTEGER NOT NULL,
    decision_id INTEGER NOT NULL UNIQUE,
    PRIMARY KEY (client, run, host, url, mark)
) WITHOUT ROWID;

CREATE TABLE last_sends (
    host TEXT PRIMARY KEY,
    time INTEGER NOT NULL,
    micros BLOB NOT NULL -- the latest few, each 8 bytes, big-endian
) WITHOUT ROWID;

CREATE TABLE robots_texts (
    digest INTEGER PRIMARY KEY, -- the first 8 bytes of the SHA-256
    body BLOB NOT NULL
);

CREATE TABLE robots_versions (
    id INTEGER PRIMARY KEY,
    host TEXT NOT NULL,
    origin TEXT NOT NULL,
    digest INTEGER NOT NULL,
    first_seen INTEGER NOT NULL,
    last_seen INTEGER NOT NULL,
    change TEXT -- how it differs from what the same agent name was served before; null for its first
);
CREATE INDEX robots_versions_by_host ON robots_versions (host);

CREATE TABLE rule_hits (
    host TEXT NOT NULL,
    digest INTEGER NOT NULL,
    line INTEGER NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (host, digest, line)
) WITHOUT ROWID;

-- Decisions that could not be stored.
CREATE TABLE drops (time INTEGER NOT NULL, count INTEGER NOT NULL);

-- The last keep and max_size that a config set.
CREATE TABLE limits (id INTEGER PRIMARY KEY CHECK (id = 1), keep_ms INTEGER NOT NULL, max_size INTEGER NOT NULL);

-- Ids are never used twice, even after everything was pruned.
CREATE TABLE next_id (id INTEGER NOT NULL);
INSERT INTO next_id VALUES (1);
