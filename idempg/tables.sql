CREATE TABLE {schema}.idemstore_version (
    version integer PRIMARY KEY
);
INSERT INTO {schema}.idemstore_version VALUES (1);

CREATE TABLE {schema}.keys (
    version        bigint NOT NULL,      -- random, and new with each write
    owner          bigint NOT NULL,      -- the store that made the latest claim, or 0
    claim          bigint NOT NULL,      -- counts that store's claims
    ttl_ns         bigint NOT NULL,
    attempts       bigint NOT NULL,
    started_at     timestamptz NOT NULL,
    expires_at     timestamptz,          -- null: never, or not yet known
    steps_added    integer NOT NULL DEFAULT 0,
    state          smallint NOT NULL,    -- 1 in progress, 2 completed, 3 interrupted, 4 aborted
    result_dropped boolean NOT NULL,
    key            bytea PRIMARY KEY,
    fingerprint    bytea,
    note           bytea,
    result         bytea,
    step_names     bytea                 -- of a completed key: each after its length in two bytes
) WITH (autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX keys_expiry ON {schema}.keys (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX keys_unfinished ON {schema}.keys (key) WHERE state <> 2;

CREATE TABLE {schema}.steps (
    position      integer NOT NULL,
    value_dropped boolean NOT NULL,
    key           bytea NOT NULL REFERENCES {schema}.keys ON DELETE CASCADE,
    name          bytea NOT NULL,
    value         bytea,
    PRIMARY KEY (key, name)
) WITH (autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02);

-- The planner would keep samples of these, which outlast the rows.
ALTER TABLE {schema}.keys
    ALTER key SET STATISTICS 0, ALTER fingerprint SET STATISTICS 0, ALTER note SET STATISTICS 0,
    ALTER result SET STATISTICS 0, ALTER step_names SET STATISTICS 0;
ALTER TABLE {schema}.steps
    ALTER key SET STATISTICS 0, ALTER name SET STATISTICS 0, ALTER value SET STATISTICS 0;

-- A key in progress whose owner is not here is interrupted.
CREATE TABLE {schema}.owners (
    id    bigint PRIMARY KEY,
    grace interval NOT NULL
);

-- Unlogged, so that a crash or failover empties it and every grace starts again.
CREATE UNLOGGED TABLE {schema}.heartbeats (
    owner   bigint PRIMARY KEY REFERENCES {schema}.owners ON DELETE CASCADE,
    seen_at timestamptz NOT NULL
);
