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
