-- Format 1. Times are microseconds since 1970.

CREATE TABLE copies (
    id INTEGER PRIMARY KEY, -- random; it names the body's file
    url BLOB NOT NULL, -- a digest, as the next two are
    audience BLOB NOT NULL, -- the way to the host and the agent name; if private, the client and its credentials too
    variant BLOB NOT NULL,
    entry BLOB NOT NULL, -- the times, the body's length and checksum, and the head
    seal BLOB NOT NULL, -- a digest of those four, since SQLite does not notice changed bytes
    host TEXT NOT NULL,
    is_page INTEGER NOT NULL, -- 0 for the rules that --offline judges by
    bytes INTEGER NOT NULL, -- what it takes on disk
    requested INTEGER NOT NULL,
    queued INTEGER NOT NULL -- the order of eviction; a body whose file is newer has been used since
);
CREATE UNIQUE INDEX copies_by_key ON copies (url, audience, variant);
CREATE INDEX copies_by_host ON copies (host, is_page);
CREATE INDEX copies_by_queued ON copies (queued);

CREATE TABLE totals (entries INTEGER NOT NULL, bytes INTEGER NOT NULL);
INSERT INTO totals VALUES (0, 0);
CREATE TRIGGER count_in AFTER INSERT ON copies BEGIN
    UPDATE totals SET entries = entries + new.is_page, bytes = bytes + new.bytes;
END;
CREATE TRIGGER count_out AFTER DELETE ON copies BEGIN
    UPDATE totals SET entries = entries - old.is_page, bytes = bytes - old.bytes;
END;

-- Recent writes to URLs. An answer that was asked for before one may be outdated, and is not kept.
CREATE TABLE writes (url BLOB PRIMARY KEY, time INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX writes_by_time ON writes (time);
-- The empty URL stands for all, since a new index knows nothing of earlier writes.
INSERT INTO writes VALUES (x'', CAST(unixepoch('subsec') * 1000 AS INTEGER) * 1000 - 1000);
