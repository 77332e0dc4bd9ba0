-- Format 1. Text from users is a BLOB of UTF-8, which keeps NUL and lone surrogates.
-- Times are microseconds since the epoch. An empty owner is no owner.

CREATE TABLE namespaces (
    id INTEGER PRIMARY KEY,
    name BLOB NOT NULL UNIQUE,
    format INTEGER NOT NULL,
    origin TEXT NOT NULL,
    bounds TEXT NOT NULL,
    sessions INTEGER NOT NULL DEFAULT 0,
    expired INTEGER NOT NULL DEFAULT 0,
    evicted INTEGER NOT NULL DEFAULT 0,
    deleted INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE sessions (
    id INTEGER PRIMARY KEY,
    namespace INTEGER NOT NULL,
    owner BLOB NOT NULL,
    name BLOB NOT NULL,
    uid TEXT NOT NULL UNIQUE,
    sequence INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    last_active INTEGER NOT NULL,
    claims TEXT NOT NULL DEFAULT '',
    next_turn INTEGER NOT NULL DEFAULT 0,
    turn_count INTEGER NOT NULL DEFAULT 0,
    chars INTEGER NOT NULL DEFAULT 0,
    clears INTEGER NOT NULL DEFAULT 0,
    tallies BLOB,
    UNIQUE (namespace, owner, name)
);
CREATE INDEX sessions_by_recency ON sessions (namespace, sequence);
CREATE INDEX sessions_by_owner ON sessions (namespace, owner, sequence) WHERE owner != x'';
CREATE INDEX sessions_by_age ON sessions (namespace, last_active);

CREATE TABLE owners (
    namespace INTEGER NOT NULL,
    owner BLOB NOT NULL,
    sessions INTEGER NOT NULL,
    PRIMARY KEY (namespace, owner)
) WITHOUT ROWID;

-- Apart from its session's row, so that recording a turn does not rewrite it.
CREATE TABLE states (
    session INTEGER PRIMARY KEY,
    state BLOB NOT NULL
);

CREATE TABLE turns (
    session INTEGER NOT NULL,
    number INTEGER NOT NULL,
    chars INTEGER NOT NULL,
    at INTEGER NOT NULL,
    question BLOB NOT NULL,
    answer BLOB NOT NULL,
    UNIQUE (session, number)
);

CREATE TABLE changes (
    session INTEGER NOT NULL,
    number INTEGER NOT NULL,
    at INTEGER NOT NULL,
    tool BLOB NOT NULL,
    summary BLOB,
    UNIQUE (session, number)
);

CREATE TABLE endings (
    namespace INTEGER NOT NULL,
    number INTEGER NOT NULL,
    owner BLOB NOT NULL,
    name BLOB NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (namespace, number),
    UNIQUE (namespace, owner, name)
) WITHOUT ROWID;

CREATE TRIGGER session_begins AFTER INSERT ON sessions BEGIN
    UPDATE namespaces SET sessions = sessions + 1 WHERE id = new.namespace;
    INSERT OR IGNORE INTO owners VALUES (new.namespace, new.owner, 0);
    UPDATE owners SET sessions = sessions + 1 WHERE namespace = new.namespace AND owner = new.owner;
END;

CREATE TRIGGER session_ends AFTER DELETE ON sessions BEGIN
    UPDATE namespaces SET sessions = sessions - 1 WHERE id = old.namespace;
    UPDATE owners SET sessions = sessions - 1 WHERE namespace = old.namespace AND owner = old.owner;
    DELETE FROM owners WHERE namespace = old.namespace AND owner = old.owner AND sessions = 0;
    DELETE FROM states WHERE session = old.id;
    DELETE FROM turns WHERE session = old.id;
    DELETE FROM changes WHERE session = old.id;
END;
