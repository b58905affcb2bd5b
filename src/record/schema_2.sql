-- From format 1 to 2. A process of the earlier release may still be writing, so its statements must keep working.

-- The version of an origin's robots.txt that each agent name was last served.
CREATE TABLE robots_names (
    origin TEXT NOT NULL,
    name TEXT NOT NULL, -- in lower case; empty for no name, and * for any name that has no row
    version INTEGER NOT NULL, -- robots_versions.id
    last_seen INTEGER NOT NULL,
    PRIMARY KEY (origin, name)
) WITHOUT ROWID;
INSERT INTO robots_names SELECT origin, '*', max(id), last_seen FROM robots_versions GROUP BY origin;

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
INSERT INTO answers
    SELECT time / 3600000, host, client, status, count(*), 0 FROM decisions NOT INDEXED
    WHERE status NOT NULL AND decision NOT IN ('refused', 'failed') AND method != 'CONNECT'
    GROUP BY 1, 2, 3, 4;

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
