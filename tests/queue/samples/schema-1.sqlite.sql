PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE procpool_jobs (
    id integer PRIMARY KEY AUTOINCREMENT,
    queue text NOT NULL DEFAULT 'default',
    function text NOT NULL,
    state text NOT NULL DEFAULT 'waiting',
    waits_for text DEFAULT 'time',
    priority bigint NOT NULL DEFAULT 0,
    attempts integer NOT NULL DEFAULT 0,
    fallbacks integer NOT NULL DEFAULT 0,
    interruptions integer NOT NULL DEFAULT 0,
    created_at real NOT NULL,
    run_at real NOT NULL,
    claimed_at real,
    started_at real,
    finished_at real,
    duration double precision,
    held_by text,
    held_until real,
    name text,
    label text,
    key text,
    unique_key text,
    rate text NOT NULL DEFAULT '',
    options text NOT NULL DEFAULT '{}',
    args text NOT NULL DEFAULT '[]',
    kwargs text NOT NULL DEFAULT '{}',
    result text,
    last_error text,
    errors text,
    traceback text,
    CONSTRAINT procpool_jobs_state CHECK (CASE state
        WHEN 'waiting' THEN finished_at IS NULL AND waits_for IS NOT NULL
            AND (waits_for = 'start') = (held_by IS NOT NULL)
        WHEN 'running' THEN finished_at IS NULL AND waits_for IS NULL AND held_by IS NOT NULL
        ELSE (state = 'succeeded' OR state = 'failed' OR state = 'cancelled')
            AND finished_at IS NOT NULL AND waits_for IS NULL AND held_by IS NULL
    END)
);
INSERT INTO "procpool_jobs" VALUES(1,'default','operator:add','succeeded',NULL,0,1,0,0,1.70423132318350148201e+09,1.70423132318350148201e+09,1.70423132332937550545e+09,1.70423132344853830338e+09,1.70423132344878387451e+09,2.28300000344461295754e-05,NULL,NULL,NULL,'done',NULL,NULL,'','{}','[1,2]','{}','3',NULL,NULL,NULL);
INSERT INTO "procpool_jobs" VALUES(2,'default','operator:truediv','failed',NULL,0,2,0,0,1.70423132318619561195e+09,1.70423132346258687973e+09,1.70423132346288633347e+09,1.70423132348010969162e+09,1.70423132348050928116e+09,1.4790000022912863642e-05,NULL,NULL,NULL,'broken',NULL,NULL,'','{"retry":{"retries":1,"backoff":"fixed","delay":0.0,"factor":2.0,"max_delay":60.0,"jitter":0.0,"on":["builtins:Exception"]}}','[1,0]','{}',NULL,'ZeroDivisionError: division by zero','["attempt 1: ZeroDivisionError: division by zero","attempt 2: ZeroDivisionError: division by zero"]','Traceback (most recent call last):
ZeroDivisionError: division by zero
');
INSERT INTO "procpool_jobs" VALUES(3,'default','operator:add','running',NULL,0,1,0,0,1.7042313235706949234e+09,1.7042313235706949234e+09,1704231323.5776,1.70423132357772135735e+09,NULL,NULL,'host:31382:4d7247',1.70423132367566204071e+09,NULL,'orphan',NULL,NULL,'10/1.0s operator:add','{}','[2,3]','{}',NULL,NULL,NULL,NULL);
INSERT INTO "procpool_jobs" VALUES(4,'default','operator:neg','waiting','worker',0,0,0,0,1704231323.5819,1704231323.5819,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'only',NULL,'0af6f503d0abddbeaac02d71ca5e2630becfdd07e6b2e353a91be8d6659dd9bf','','{}','[1]','{}',NULL,NULL,NULL,NULL);
INSERT INTO "procpool_jobs" VALUES(5,'mail','builtins:abs','waiting','time',10,0,0,0,1.70423132359301328659e+09,1.70423132359301328659e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'first','k',NULL,'','{}','[1]','{}',NULL,NULL,NULL,NULL);
INSERT INTO "procpool_jobs" VALUES(6,'default','builtins:round','waiting','time',0,0,0,0,1.70423132359693264961e+09,1.70423132359693264961e+09,NULL,NULL,NULL,NULL,NULL,NULL,'named','second','k',NULL,'','{}','[2.1]','{"ndigits":null}',NULL,NULL,NULL,NULL);
INSERT INTO "procpool_jobs" VALUES(7,'default','operator:truediv','waiting','worker',0,0,0,0,1.7042313236009953022e+09,1.7042313236009953022e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'saved',NULL,NULL,'','{"fallback":["_operator:add"],"restart_on":["builtins:MemoryError"],"time_limit":60.0,"memory_limit":1073741824,"retry":{"retries":1,"backoff":"exponential","delay":0.0,"factor":2.0,"max_delay":60.0,"jitter":0.0,"on":["builtins:ZeroDivisionError"]}}','[1,0]','{}',NULL,NULL,NULL,NULL);
INSERT INTO "procpool_jobs" VALUES(8,'default','operator:neg','waiting','time',0,0,0,0,1.70423132360198092461e+09,32409072000.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'distant',NULL,NULL,'','{}','[1]','{}',NULL,NULL,NULL,NULL);
CREATE TABLE procpool_runners (
    id text PRIMARY KEY,
    host text NOT NULL,
    pid integer NOT NULL,
    workers integer NOT NULL,
    queues text NOT NULL,
    started_at real NOT NULL,
    seen_at real NOT NULL,
    held_until real NOT NULL
);
INSERT INTO "procpool_runners" VALUES('host:31382:4d7247','host',31382,1,'["default"]',1.70423132357566213608e+09,1.70423132357695198059e+09,1.70423132367566204071e+09);
CREATE TABLE procpool_schedules (
    name text PRIMARY KEY,
    every text NOT NULL,
    timezone text NOT NULL,
    next_at real NOT NULL,
    function text NOT NULL,
    args text NOT NULL,
    kwargs text NOT NULL,
    job text NOT NULL
);
INSERT INTO "procpool_schedules" VALUES('nightly','0 3 * * *','Europe/Paris',1704247200.0,'operator:pos','[1]','{}','{"function":"operator:pos","queue":"nightly","priority":0,"name":null,"label":null,"key":null,"rate":"","options":"{}","delay":0.0,"run_at":null,"unique":true}');
INSERT INTO "procpool_schedules" VALUES('retry-failed','10min','UTC',1.70423192361304926872e+09,'retry-failed','[]','{}','{"function":"retry-failed","queue":"default","priority":0,"name":null,"label":null,"key":null,"rate":"","options":"{}","delay":0.0,"run_at":null,"unique":false}');
CREATE TABLE procpool_schema (version integer NOT NULL);
INSERT INTO "procpool_schema" VALUES(1);
CREATE TABLE procpool_starts (
    function text NOT NULL,
    job bigint NOT NULL,
    started_at real NOT NULL,
    expires_at real NOT NULL
);
INSERT INTO "procpool_starts" VALUES('operator:add',3,1.70423132357772135735e+09,1.70423132457772135735e+09);
CREATE INDEX procpool_jobs_ready ON procpool_jobs (queue, rate, priority DESC, id)
    WHERE waits_for = 'worker';
CREATE INDEX procpool_jobs_timed ON procpool_jobs (run_at, id) WHERE waits_for = 'time';
CREATE INDEX procpool_jobs_held ON procpool_jobs (held_by) WHERE held_by IS NOT NULL;
CREATE INDEX procpool_jobs_finished ON procpool_jobs (state, finished_at)
    WHERE finished_at IS NOT NULL;
CREATE INDEX procpool_jobs_in_line ON procpool_jobs (key, id) WHERE key IS NOT NULL AND finished_at IS NULL;
CREATE UNIQUE INDEX procpool_jobs_one_turn_a_key ON procpool_jobs (key) WHERE key IS NOT NULL AND (waits_for = 'worker' OR held_by IS NOT NULL);
CREATE INDEX procpool_jobs_equal ON procpool_jobs (unique_key)
    WHERE unique_key IS NOT NULL AND finished_at IS NULL;
CREATE UNIQUE INDEX procpool_jobs_unique ON procpool_jobs (unique_key) WHERE unique_key IS NOT NULL AND claimed_at IS NULL AND finished_at IS NULL;
CREATE UNIQUE INDEX procpool_jobs_label ON procpool_jobs (label) WHERE label IS NOT NULL;
CREATE INDEX procpool_starts_window ON procpool_starts (function, started_at);
CREATE INDEX procpool_starts_expiry ON procpool_starts (expires_at);
CREATE INDEX procpool_starts_job ON procpool_starts (job);
CREATE INDEX procpool_schedules_next ON procpool_schedules (next_at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('procpool_jobs',8);
COMMIT;
