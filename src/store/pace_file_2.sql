-- From format 1 to 2: each agent name has its own copy of a robots.txt, and equal texts are stored once.
CREATE TABLE robots_texts (
    digest INTEGER PRIMARY KEY, -- the first 8 bytes of the SHA-256
    text BLOB NOT NULL
);
CREATE TABLE robots_copies (
    route TEXT NOT NULL, -- the origin, and the way to it
    name TEXT NOT NULL, -- in lower case; empty for no name, and * for a copy from format 1
    -- The last good file.
    digest INTEGER,
    fetched_at INTEGER,
    validators TEXT,
    -- How the last fetch ended if it brought none, as JSON.
    setback TEXT,
    setback_at INTEGER,
    is_nginx INTEGER NOT NULL DEFAULT 0,
    -- Neither a file nor a setback counts for more than a day from here.
    updated_at INTEGER AS (coalesce(setback_at, fetched_at, 0)),
    PRIMARY KEY (route, name)
);
CREATE INDEX robots_copies_by_digest ON robots_copies (digest);

-- A text goes with the last copy that has it.
CREATE TRIGGER robots_copy_deleted AFTER DELETE ON robots_copies BEGIN
    DELETE FROM robots_texts
    WHERE digest = old.digest AND NOT EXISTS (SELECT 1 FROM robots_copies WHERE digest = old.digest);
END;
CREATE TRIGGER robots_copy_replaced AFTER UPDATE OF digest ON robots_copies BEGIN
    DELETE FROM robots_texts
    WHERE digest = old.digest AND NOT EXISTS (SELECT 1 FROM robots_copies WHERE digest = old.digest);
END;
