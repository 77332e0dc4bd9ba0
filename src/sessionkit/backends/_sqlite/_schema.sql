-- These tables are also added to a file of format 1, beside the ones that it has.

-- The format of each namespace, in the table where format 1 has it. The name is UTF-8.
CREATE TABLE IF NOT EXISTS namespaces (
    name BLOB PRIMARY KEY,
    format INTEGER NOT NULL,
    origin TEXT,  -- These two are format 1's, which demands a value for them.
    bounds TEXT
) WITHOUT ROWID;

-- A namespace under its percent-encoded name. No record's sequence number is above `sequence`.
-- Whoever wrote last may give out the numbers that it has left up to there.
CREATE TABLE IF NOT EXISTS spaces (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    sequence INTEGER NOT NULL DEFAULT 0,
    reservation BLOB  -- Only format 2 uses it.
);

-- Junk in a column that is checked would make a row impossible to find, or to pass over.
CREATE TABLE IF NOT EXISTS records (
    id INTEGER PRIMARY KEY,
    space INTEGER NOT NULL,
    key TEXT NOT NULL CHECK (typeof(key) = 'text'),
    version TEXT NOT NULL,
    group1 TEXT,
    group2 TEXT,
    time INTEGER CHECK (typeof(time) IN ('integer', 'null')),
    sequence INTEGER NOT NULL CHECK (typeof(sequence) = 'integer'),
    head BLOB NOT NULL,
    UNIQUE (space, key)
);
-- In this order "held" follows the newest of "idle", so a commit changes only one page of it.
CREATE INDEX IF NOT EXISTS group1_by_sequence ON records (space, group1 DESC, sequence)
    WHERE group1 NOT NULL;
CREATE INDEX IF NOT EXISTS group2_by_sequence ON records (space, group2, sequence)
    WHERE group2 NOT NULL;
CREATE INDEX IF NOT EXISTS group1_by_time ON records (space, group1, time)
    WHERE group1 NOT NULL AND time NOT NULL;
CREATE INDEX IF NOT EXISTS group2_by_time ON records (space, group2, time)
    WHERE group2 NOT NULL AND time NOT NULL;

-- This has a rowid, or else looking for one part would read the whole of the large ones beside it.
CREATE TABLE IF NOT EXISTS parts (
    record INTEGER NOT NULL,
    name TEXT NOT NULL,
    content BLOB NOT NULL,
    UNIQUE (record, name)
);

CREATE TABLE IF NOT EXISTS counters (
    space INTEGER NOT NULL,
    name TEXT NOT NULL,
    value INTEGER NOT NULL,
    PRIMARY KEY (space, name)
) WITHOUT ROWID;
