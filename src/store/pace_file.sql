-- Times are nanoseconds on the store's own clock.
CREATE TABLE clock (
    now INTEGER NOT NULL,
    -- The machine's clocks at that moment.
    boot TEXT NOT NULL,
    since_boot INTEGER NOT NULL,
    wall INTEGER NOT NULL,
    lost_at INTEGER,
    pruned_at INTEGER NOT NULL
);
CREATE TABLE hosts (host TEXT PRIMARY KEY, ledger TEXT NOT NULL, expires INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE robots (
    origin TEXT PRIMARY KEY,
    fetched_at INTEGER,
    -- A failed fetch that came with Retry-After.
    failed_until INTEGER,
    cause TEXT,
    -- The site answered some agent 401 or 403, so no copy of it is handed out until then.
    unshared_until INTEGER NOT NULL DEFAULT 0,
    text BLOB
);
