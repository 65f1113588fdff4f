package idempg

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// This file is the SQL for keys and steps. Its rules:
//
//   - A write first tries the key's advisory lock, and skips the key if another
//     has it. So a batch never waits for a caller's transaction or another batch.
//   - Every time comes from the server's clock, and travels as microseconds since
//     1970, which no time zone or date style can change.
//   - Every parameter is a bigint, a bytea, a boolean or an array of one of them.

// ownTag starts the statements that a store sends on its own connections.
const ownTag = "/* idempg */ "

// A field is one of the values that describe a write.
type field struct {
	name, sqlType string
	oid           uint32
}

func bigint(name string) field  { return field{name, "bigint", pgtype.Int8OID} }
func bytea(name string) field   { return field{name, "bytea", pgtype.ByteaOID} }
func boolean(name string) field { return field{name, "boolean", pgtype.BoolOID} }

// fieldsWith returns the fields with which every write starts, and then rest.
func fieldsWith(rest ...field) []field {
	return append([]field{bytea("key"), bigint("lock"), bigint("version"), bigint("owner"), bigint("claim")}, rest...)
}

// writeFields are in the order of [change.values].
var writeFields = fieldsWith(
	bigint("state"), bigint("ttl_ns"), bigint("attempts"), bigint("started_at"), bigint("expires_in"),
	bytea("fingerprint"), bytea("note"), bytea("result"), boolean("result_dropped"), bytea("step_names"),
)

// claimFields are in the order of [change.claimValues].
var claimFields = fieldsWith(bigint("ttl_ns"), bytea("fingerprint"), bytea("note"))

// finishFields are in the order of [change.finishValues].
var finishFields = fieldsWith(bigint("expires_in"), bytea("result"), boolean("result_dropped"), bigint("ttl_ns"))

// conditionFields are in the order of [change.condition].
var conditionFields = []field{
	bigint("seen"), boolean("by_claim"), boolean("even_expired"), boolean("keep_steps"),
}

// oneRow returns a table w with a row of parameters.
func oneRow(fields ...field) string { return parameterTable("(VALUES (%s)) w(%s)", "", fields) }

// manyRows returns a table w with an array parameter for each column.
func manyRows(fields ...field) string { return parameterTable("unnest(%s) w(%s)", "[]", fields) }

func parameterTable(format, typeSuffix string, fields []field) string {
	var parameters, names []string
	for i, f := range fields {
		parameters = append(parameters, fmt.Sprintf("$%d::%s%s", i+1, f.sqlType, typeSuffix))
		names = append(names, f.name)
	}
	return fmt.Sprintf(format, strings.Join(parameters, ", "), strings.Join(names, ", "))
}

func microseconds(timestamp string) string {
	return "(date_part('epoch', " + timestamp + ") * 1e6)::bigint"
}

const (
	storedColumns = `version, owner, claim, state, ttl_ns, attempts, started_at, expires_at,
		fingerprint, note, result, result_dropped, step_names`
	writtenValues = `w.version, w.owner, w.claim, w.state, w.ttl_ns, w.attempts,
		coalesce(timestamptz 'epoch' + w.started_at * interval '1 microsecond', clock_timestamp()),
		clock_timestamp() + w.expires_in * interval '1 microsecond',
		w.fingerprint, w.note, w.result, w.result_dropped, w.step_names`

	// mayWrite also refuses a claim whose owner has been taken for dead.
	mayWrite = `(w.state <> 1 OR (SELECT true FROM {schema}.owners o WHERE o.id = w.owner))
		AND pg_try_advisory_xact_lock(w.lock)`

	conditionHolds = `k.key = w.key
		AND CASE WHEN w.by_claim THEN k.owner = w.owner AND k.claim = w.claim AND k.state <> 2
			ELSE k.version = w.seen END
		AND (w.even_expired OR coalesce(k.expires_at > clock_timestamp(), true))`

	allStepNames = `CASE WHEN k.state = 2 OR k.steps_added = 0 THEN k.step_names ELSE (
		SELECT string_agg(int2send(length(s.name)::smallint) || s.name, ''::bytea ORDER BY s.position)
		FROM {schema}.steps s WHERE s.key = k.key) END`
)

// rowColumns returns what [scanRow] reads of the row k.
func rowColumns(stepNames, finding string) string {
	return `k.key, k.version, k.owner, k.claim, k.state, k.ttl_ns, k.attempts, ` + timeColumns + `,
		k.fingerprint, k.note, k.result, k.result_dropped, ` + stepNames + ` AS step_names, ` + finding + ` AS finding`
}

var timeColumns = microseconds("k.started_at") + " AS started_at, " +
	microseconds("k.expires_at") + " AS expires_at, " + microseconds("clock_timestamp()") + " AS now"

// unjudgedColumns are cheap to plan and to start, and enough for a replay.
var unjudgedColumns = rowColumns("k.step_names", fmt.Sprint(unjudged))

// writtenColumns are what [batch.eachWritten] reads of the row k.
const writtenColumns = `k.key, k.version, k.started_at, k.expires_at`

// insertSQL inserts a key unless it has a row or is locked.
var insertSQL = `
	INSERT INTO {schema}.keys AS k (key, ` + storedColumns + `)
	SELECT w.key, ` + writtenValues + ` FROM ` + oneRow(writeFields...) + ` WHERE ` + mayWrite + `
	ON CONFLICT (key) DO NOTHING
	RETURNING ` + writtenColumns

// claimSQL is insertSQL for first attempts. It and finishSQL leave out all that the
// usual key does not need, since starting a statement costs more than writing a row.
func claimSQL(claims, ownerIsAlive string) string {
	return `
		INSERT INTO {schema}.keys AS k (key, version, owner, claim, state, ttl_ns, attempts, started_at, fingerprint, note, result_dropped)
		SELECT w.key, w.version, w.owner, w.claim, 1, w.ttl_ns, 1, clock_timestamp(), w.fingerprint, w.note, false
		FROM ` + claims + ` WHERE ` + ownerIsAlive + ` AND pg_try_advisory_xact_lock(w.lock)
		ON CONFLICT (key) DO NOTHING
		RETURNING ` + writtenColumns
}

// These check the owners of one claim and of many, with one look at the table.
const (
	ownerIsAlive   = `(SELECT true FROM {schema}.owners WHERE id = $4::bigint)`
	ownersAreAlive = `w.owner = ANY (ARRAY(SELECT id FROM {schema}.owners WHERE id = ANY ($4::bigint[])))`
)

// finishSQL completes one claim that is in progress and has no steps.
var finishSQL = `
	UPDATE {schema}.keys k SET version = w.version, state = 2, note = NULL, result = w.result, result_dropped = w.result_dropped,
		ttl_ns = w.ttl_ns, expires_at = clock_timestamp() + w.expires_in * interval '1 microsecond'
	FROM ` + oneRow(finishFields...) + `
	WHERE k.key = w.key AND k.owner = w.owner AND k.claim = w.claim AND k.state < 2 AND k.steps_added = 0
		AND pg_try_advisory_xact_lock(w.lock)
	RETURNING k.key`

// finishManySQL is finishSQL for arrays, in which it finds a row's values by the
// number of its claim. A join could be planned for an empty table, and then scan a full one.
var finishManySQL = strings.ReplaceAll(`
	UPDATE {schema}.keys k SET state = 2, note = NULL, (version, expires_at, result, result_dropped, ttl_ns) = (
		SELECT ($3::bigint[])[i], clock_timestamp() + ($6::bigint[])[i] * interval '1 microsecond',
			($7::bytea[])[i], ($8::boolean[])[i], ($9::bigint[])[i]
		FROM (SELECT {i} OFFSET 0) found(i))
	WHERE k.key = ANY ($1::bytea[]) AND k.state < 2 AND k.steps_added = 0 AND (
		SELECT CASE WHEN k.owner = ($4::bigint[])[i] THEN pg_try_advisory_xact_lock(($2::bigint[])[i]) END
		FROM (SELECT {i} OFFSET 0) found(i))
	RETURNING k.key`, "{i}", "array_position($5::bigint[], k.claim)")

// completeSQL completes claims whose keys are still theirs or absent, and returns
// those keys. It writes a completion again if it finds it made already.
//
// As an upsert it needs no join, whose plan could be made for an empty table.
// And above READ COMMITTED it fails on a claim that is newer than the snapshot,
// which an UPDATE would miss.
//
// anyOf turns the keys that have steps into an operand of =. One key needs no
// array, for which a caller's session might plan to scan all steps.
func completeSQL(writes, anyOf string) string {
	return `
		WITH completed AS (
			INSERT INTO {schema}.keys AS k (key, ` + storedColumns + `)
			SELECT w.key, ` + writtenValues + ` FROM ` + writes + `
			WHERE pg_try_advisory_xact_lock(w.lock)
			ON CONFLICT (key) DO UPDATE SET (` + storedColumns + `) = (excluded.` + strings.Join(strings.Fields(storedColumns), " excluded.") + `)
			WHERE k.owner = excluded.owner AND k.claim = excluded.claim AND k.state <> 2
				OR k.version = excluded.version OR k.expires_at <= clock_timestamp()
			RETURNING k.key, k.steps_added
		), cleared AS (
			DELETE FROM {schema}.steps WHERE key = ` + fmt.Sprintf(anyOf, "SELECT key FROM completed WHERE steps_added > 0") + `
		)
		SELECT key FROM completed`
}

var (
	completeOneSQL  = completeSQL(oneRow(writeFields...), "(%s)")
	completeManySQL = completeSQL(manyRows(writeFields...), "ANY (ARRAY(%s))")
)

var conditionalWrite = oneRow(slices.Concat(writeFields, conditionFields)...)

var updateSQL = `
	WITH updated AS (
		UPDATE {schema}.keys k SET (` + storedColumns + `) = (` + writtenValues + `)
		FROM ` + conditionalWrite + ` WHERE ` + conditionHolds + ` AND ` + mayWrite + `
		RETURNING k.*, w.keep_steps
	), cleared AS (
		DELETE FROM {schema}.steps WHERE key = (SELECT key FROM updated WHERE steps_added > 0 AND NOT keep_steps)
	)
	SELECT ` + writtenColumns + ` FROM updated k`

var deleteSQL = `
	DELETE FROM {schema}.keys k USING ` + conditionalWrite + `
	WHERE ` + conditionHolds + ` AND pg_try_advisory_xact_lock(w.lock)
	RETURNING k.key`

// addStepsSQL takes the steps' names, values and drops after a conditional write's
// parameters. A step that an earlier try has added stays as it is.
var addStepsSQL = `
	WITH updated AS (
		UPDATE {schema}.keys k SET version = w.version, steps_added = k.steps_added + cardinality($20::bytea[])
		FROM ` + conditionalWrite + ` WHERE ` + conditionHolds + ` AND pg_try_advisory_xact_lock(w.lock)
		RETURNING k.key, k.steps_added - cardinality($20::bytea[]) AS earlier
	), added AS (
		INSERT INTO {schema}.steps (key, position, name, value, value_dropped)
		SELECT u.key, u.earlier + s.number, s.name, s.value, s.dropped
		FROM updated u, unnest($20::bytea[], $21::bytea[], $22::boolean[]) WITH ORDINALITY s(name, value, dropped, number)
		ON CONFLICT (key, name) DO NOTHING
	)
	SELECT key FROM updated`

// readStepsSQL reads a key's steps if its row has the given version.
const readStepsSQL = `
	SELECT s.name, s.value, s.value_dropped FROM {schema}.steps s
	WHERE s.key = $1::bytea AND (SELECT k.version FROM {schema}.keys k WHERE k.key = $1::bytea) = $2::bigint
	ORDER BY s.position`

// isHeld returns whether a caller's transaction holds the key with this lock. It
// keeps no lock itself, since it may run in a long transaction.
func isHeld(keyLock string) string {
	return `CASE WHEN pg_try_advisory_lock_shared(` + keyLock + ` + 1)
		THEN NOT pg_advisory_unlock_shared(` + keyLock + ` + 1) ELSE true END`
}

// statements is the SQL that a store sends most, for its schema.
type statements struct {
	claimOne, claimMany       string
	completeOne, completeMany string
	finishOne, finishMany     string
	insert, update, delete    string
	addSteps, readSteps       string
	glance, read, probe       string
}

func newStatements(s schema, readOnly bool) statements {
	own := func(sql string) string { return ownTag + s.qualify(sql) }
	const keysInArray = ` FROM {schema}.keys k WHERE k.key = ANY ($1::bytea[])`
	return statements{
		claimOne:     own(claimSQL(oneRow(claimFields...), ownerIsAlive)),
		claimMany:    own(claimSQL(manyRows(claimFields...), ownersAreAlive)),
		finishOne:    own(finishSQL),
		finishMany:   own(finishManySQL),
		completeOne:  own(completeOneSQL),
		completeMany: own(completeManySQL),
		insert:       own(insertSQL),
		update:       own(updateSQL),
		delete:       own(deleteSQL),
		addSteps:     own(addStepsSQL),
		readSteps:    own(readStepsSQL),
		glance:       own(`SELECT ` + unjudgedColumns + keysInArray),
		read:         own(`SELECT ` + judgedColumns(readOnly) + keysInArray),
		probe:        own(`SELECT w.key FROM ` + manyRows(writeFields[:2]...) + ` WHERE ` + isHeld("w.lock")),
	}
}

// judgedColumns have the names of all the row's steps, and the state of its owner.
func judgedColumns(readOnly bool) string { return rowColumns(allStepNames, ownerFinding(readOnly)) }
