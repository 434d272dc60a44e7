-- A journal as the first release wrote it, with one intention open. Every later release must read it.
PRAGMA application_id = 1768846436;
PRAGMA user_version = 1;
CREATE TABLE journal (seq INTEGER PRIMARY KEY, kind INTEGER, stream TEXT, wall REAL, monotonic REAL, topic TEXT,
    payload BLOB, waited REAL, t REAL, arrival INTEGER, receipt INTEGER, events BLOB);
CREATE TABLE backlog (seq INTEGER PRIMARY KEY, kind INTEGER, stream TEXT, wall REAL, monotonic REAL, topic TEXT,
    payload BLOB, waited REAL, t REAL, arrival INTEGER, receipt INTEGER, events BLOB);
CREATE INDEX backlog_by_stream ON backlog (stream, seq);
CREATE TABLE outbox (
    topic TEXT, payload BLOB, qos INTEGER, retain INTEGER, id TEXT, expires REAL, seq INTEGER PRIMARY KEY);
CREATE TABLE open (id TEXT UNIQUE, topic TEXT, payload BLOB);
CREATE TABLE notes (name TEXT PRIMARY KEY, value);

INSERT INTO journal VALUES
    (1, 0, 'k', 1.8e9, 0, 'intentd/events/k', CAST('{"t":0,"action":"pick_up","args":["rag#1","table"]}' AS BLOB),
        0, 0, 1, 65537, CAST('{"stream":"k","t":0.0,"action":"pick_up","args":["rag#1","table"]}' AS BLOB)),
    (2, 0, 'k', 1.8e9, 0, 'intentd/events/k', CAST('{"t":1,"action":"move_to","args":["sink"]}' AS BLOB),
        0, 0, 2, 65538, CAST('{"stream":"k","t":1.0,"action":"move_to","args":["sink"]}' AS BLOB)),
    (3, 0, 'k', 1.8e9, 0, 'intentd/events/k', CAST('{"t":2,"action":"put","args":["rag#1","sink"]}' AS BLOB),
        0, 0, 3, 65539, CAST('{"stream":"k","t":2.0,"action":"put","args":["rag#1","sink"]}' AS BLOB));
INSERT INTO open VALUES ('first-intention', 'intentd/intention/k', CAST('{"stream":"k","t":1.0,"id":"first-intention",
    "state":"started","intention":"want_to_soak(rag#1)","p":0.95,"since":0.0,"active":["want_to_soak(rag#1)"],
    "because":[],"sent":1800000000.0}' AS BLOB));
