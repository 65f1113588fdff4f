package idempg

import (
	"context"
	"runtime"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/idemstore/idemstore/internal/backend"
)

// A requestKind names the statement that serves a request.
type requestKind uint8

const (
	glancing requestKind = iota // reading just enough for a replay
	reading
	probing  // reading, after asking if a caller's transaction holds the key
	claiming // inserting a first attempt's claim
	inserting
	finishing // completing, as a first try for a claim without steps
	completing
	updating
	deleting
	addingSteps
)

func (k requestKind) writes() bool { return k >= claiming }

// A request is one try at reading or writing a key.
type request struct {
	kind     requestKind
	change   *change // for a read, only the key and its lock; if the request is abandoned, it must stay as it is
	alone    bool    // it shares no transaction, because one that it was in was refused
	failures int     // of earlier tries

	submission *submission
	progress   progress
	reply      reply
}

// A reply is the outcome of a request.
type reply struct {
	err     error
	inDoubt bool // the write may have been made despite err
	shared  bool // err may be another request's fault

	found *storedRow // by a read; nil if the key has no row
	held  bool       // by a caller's transaction

	made                 bool
	startedAt, expiresAt time.Time // of the row that an insert or update made
	steps                []backend.Step
}

// row returns what a read found, or the zero row.
func (r *reply) row() *storedRow {
	if r.found == nil {
		return new(storedRow)
	}
	return r.found
}

// runLane sends one batch after another. A caller's context never reaches the
// server: cancelling a commit that waits for a standby would make it succeed.
func (db *database) runLane() {
	for {
		select {
		case <-db.life.Done():
			return
		case <-db.queue.ready:
		}
		runtime.Gosched() // callers who were just answered bring their next requests
		if db.queue.isEmpty() {
			continue
		}
		// Until there is a connection, callers can still withdraw their requests.
		conn, err := db.conns.pool.Acquire(db.life)
		if err != nil {
			db.queue.failAll(withoutDeadline(err))
			continue
		}
		requests := db.queue.take()
		started := time.Now()
		replies, err := db.send(conn.Conn(), requests)
		db.conns.release(conn, err)
		db.reportCommit(requests, replies, time.Since(started), err)
		db.queue.answer(requests, replies)
	}
}

func (db *database) send(conn *pgx.Conn, requests []*request) ([]reply, error) {
	if len(requests) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(db.life, db.timeLimit(requests))
	defer cancel()
	b := batch{sql: &db.sql, requests: requests, replies: make([]reply, len(requests))}
	err := transact(ctx, conn, b.queries())
	if err != nil {
		err = withoutDeadline(err)
		transient := isTransient(err)
		for i, r := range requests {
			b.replies[i] = reply{err: err, inDoubt: transient && r.kind.writes(), shared: len(requests) > 1}
		}
	}
	return b.replies, err
}

func (db *database) timeLimit(requests []*request) time.Duration {
	const slowestBytesPerSecond = 1 << 20
	bytes, failures := 0, 0
	for _, r := range requests {
		bytes += r.change.size()
		failures = max(failures, r.failures)
	}
	return db.timing.attempt(failures) + time.Duration(bytes/slowestBytesPerSecond)*time.Second
}

func (db *database) reportCommit(requests []*request, replies []reply, took time.Duration, err error) {
	writes := 0
	for i, r := range requests {
		if r.kind.writes() && (replies[i].made || err != nil) {
			writes++
		}
	}
	if writes == 0 {
		return
	}
	if err == nil {
		db.commits.Add(1)
	}
	if db.config.OnCommit != nil {
		db.config.OnCommit(writes, took, err)
	}
}

// A batch turns requests into queries, whose rows fill in the replies. Reads, new
// keys and completions take one statement for each kind, and the rest one each.
type batch struct {
	sql      *statements
	requests []*request
	replies  []reply
}

// queries puts the reads first, so that none sees a write that is not durable.
func (b *batch) queries() (queries []query) {
	var glances, reads, probes, claims, finishes, completions []int
	var others []query
	for i, r := range b.requests {
		switch r.kind {
		case glancing:
			glances = append(glances, i)
		case reading:
			reads = append(reads, i)
		case probing:
			reads, probes = append(reads, i), append(probes, i)
		case claiming:
			claims = append(claims, i)
		case finishing:
			finishes = append(finishes, i)
		case completing:
			completions = append(completions, i)
		default:
			others = append(others, b.single(i))
		}
	}
	if len(glances) > 0 {
		queries = append(queries, b.read(b.sql.glance, glances))
	}
	if len(probes) > 0 {
		queries = append(queries, b.probe(probes))
	}
	if len(reads) > 0 {
		queries = append(queries, b.read(b.sql.read, reads))
	}
	if len(claims) > 0 {
		queries = append(queries, b.claim(claims))
	}
	if len(finishes) > 0 {
		queries = append(queries, b.finish(finishes))
	}
	if len(completions) > 0 {
		queries = append(queries, b.complete(completions))
	}
	return append(append(queries, others...), b.stepQueries()...)
}

// byKey indexes some of the requests.
func (b *batch) byKey(group []int) map[string][]int {
	index := make(map[string][]int, len(group))
	for _, i := range group {
		key := b.requests[i].change.Key
		index[key] = append(index[key], i)
	}
	return index
}

// arrays returns a parameter for each field, from the values of some requests.
func (b *batch) arrays(group []int, fields []field, values func(*change) []any) []any {
	elements := make([]any, len(fields)*len(group))
	for row, i := range group {
		for column, value := range values(b.requests[i].change)[:len(fields)] {
			elements[column*len(group)+row] = value
		}
	}
	args := make([]any, len(fields))
	for column, f := range fields {
		args[column] = array{f.oid, elements[column*len(group):][:len(group)]}
	}
	return args
}

func keyAndLock(c *change) []any { return []any{[]byte(c.Key), c.lock} }

// eachKey returns a function that reads a key, and calls mark with its replies.
func (b *batch) eachKey(group []int, mark func(*reply)) func(pgx.Row) error {
	index := b.byKey(group)
	return func(row pgx.Row) error {
		var key []byte
		err := row.Scan(&key)
		for _, i := range index[string(key)] {
			mark(&b.replies[i])
		}
		return err
	}
}

// eachRow returns a function that reads a row into the replies for its key.
func (b *batch) eachRow(group []int) func(pgx.Row) error {
	index := b.byKey(group)
	return func(source pgx.Row) error {
		for _, i := range index[keyOf(source)] {
			stored, err := scanRow(source) // again for each, since they share no slice
			if err != nil {
				return err
			}
			b.replies[i].found = &stored
		}
		return nil
	}
}

// eachWritten returns a function that reads [writtenColumns] into the reply of the
// request that wrote them.
func (b *batch) eachWritten(group []int) func(pgx.Row) error {
	index := b.byKey(group)
	return func(source pgx.Row) error {
		var version int64
		var startedAt, expiresAt pgtype.Timestamptz
		err := source.Scan(nil, &version, &startedAt, &expiresAt)
		for _, i := range index[keyOf(source)] {
			if b.requests[i].change.version == version {
				b.replies[i] = reply{made: true, startedAt: startedAt.Time, expiresAt: expiresAt.Time}
			}
		}
		return err
	}
}

func keyOf(source pgx.Row) string { return string(source.(pgx.Rows).RawValues()[0]) }

func markMade(r *reply) { r.made = true }

func (b *batch) probe(group []int) query {
	return query{b.sql.probe, b.arrays(group, writeFields[:2], keyAndLock), b.eachKey(group, func(r *reply) { r.held = true })}
}

func (b *batch) read(sql string, group []int) query {
	return query{sql, b.arrays(group, writeFields[:1], keyAndLock), b.eachRow(group)}
}

func (b *batch) claim(group []int) query {
	if len(group) == 1 {
		return query{b.sql.claimOne, b.requests[group[0]].change.claimValues(), b.eachWritten(group)}
	}
	return query{b.sql.claimMany, b.arrays(group, claimFields, (*change).claimValues), b.eachWritten(group)}
}

func (b *batch) finish(group []int) query {
	if len(group) == 1 {
		return query{b.sql.finishOne, b.requests[group[0]].change.finishValues(), b.eachKey(group, markMade)}
	}
	return query{b.sql.finishMany, b.arrays(group, finishFields, (*change).finishValues), b.eachKey(group, markMade)}
}

func (b *batch) complete(group []int) query {
	if len(group) == 1 {
		return query{b.sql.completeOne, b.requests[group[0]].change.values(), b.eachKey(group, markMade)}
	}
	return query{b.sql.completeMany, b.arrays(group, writeFields, (*change).values), b.eachKey(group, markMade)}
}

func (b *batch) single(i int) query {
	r, group := b.requests[i], []int{i}
	switch r.kind {
	case inserting:
		return query{b.sql.insert, r.change.values(), b.eachWritten(group)}
	case updating:
		return query{b.sql.update, r.change.conditionalValues(), b.eachWritten(group)}
	case deleting:
		return query{b.sql.delete, r.change.conditionalValues(), b.eachKey(group, markMade)}
	}
	return query{b.sql.addSteps, r.change.stepValues(), b.eachKey(group, markMade)}
}

// stepQueries read the steps that a claim keeps, and add those that come with a
// new row. They do nothing unless the row has the version that was written.
func (b *batch) stepQueries() (queries []query) {
	for i, r := range b.requests {
		switch c := r.change; {
		case r.kind != inserting && r.kind != updating:
		case c.Action == backend.Claim && c.KeepSteps:
			queries = append(queries, b.sql.stepsAt(c.Key, c.version, func(step backend.Step) {
				b.replies[i].steps = append(b.replies[i].steps, step)
			}))
		case len(c.Steps) > 0:
			follower := *c
			follower.replaces = c.version
			queries = append(queries, query{sql: b.sql.addSteps, args: follower.stepValues()})
		}
	}
	return queries
}

// stepsAt returns a query for key's steps, which finds none unless its row has
// that version.
func (s *statements) stepsAt(key string, version int64, found func(backend.Step)) query {
	return query{s.readSteps, []any{[]byte(key), version}, func(row pgx.Row) error {
		var name []byte
		var step backend.Step
		err := row.Scan(&name, &step.Value, &step.ValueDropped)
		step.Name = string(name)
		found(step)
		return err
	}}
}
