package idempg

import (
	"bytes"
	"math/rand/v2"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/idemstore/idemstore/internal/backend"
)

// A change is a write as the statements take it.
type change struct {
	backend.Write
	lock int64
	// version is what the row gets. It is the same in every try under one token,
	// so finding it shows that an earlier one was made.
	version int64
	// replaces is the version of a row to overwrite whatever the write's own
	// condition: an expired one, or this change's. It is zero if there is none.
	replaces int64
}

// newChange copies the write's slices, since a try may outlast its caller.
func newChange(s schema, w backend.Write) change {
	w.Content.Fingerprint = bytes.Clone(w.Content.Fingerprint)
	w.Content.Note = bytes.Clone(w.Content.Note)
	w.Content.Result = bytes.Clone(w.Content.Result)
	w.Content.StepNames = slices.Clone(w.Content.StepNames)
	w.Steps = slices.Clone(w.Steps)
	for i := range w.Steps {
		w.Steps[i].Value = bytes.Clone(w.Steps[i].Value)
	}
	// An expired row's steps are no part of what replaces it.
	w.KeepSteps = w.KeepSteps && w.If != backend.IfAbsent
	return change{Write: w, lock: s.keyLock(w.Key), version: randomID()}
}

// randomID returns a positive number that will not be drawn again.
func randomID() int64 { return 1 + rand.Int64N(1<<63-1) }

// size is roughly how many bytes the change sends.
func (c *change) size() int {
	size := len(c.Key) + len(c.Content.Note) + len(c.Content.Result)
	for _, step := range c.Steps {
		size += len(step.Name) + len(step.Value)
	}
	return size
}

// values returns the parameters for [writeFields].
func (c *change) values() []any {
	content := &c.Content
	var startedAt, stepNames any
	if !content.StartedAt.IsZero() {
		startedAt = content.StartedAt.UnixMicro()
	}
	if content.State == backend.Completed {
		stepNames = nullIfEmpty(encodeNames(content.StepNames))
	}
	return c.valuesWith(int64(content.State), int64(content.TTL), int64(content.Attempts), startedAt, c.expiresIn(),
		nullIfEmpty(content.Fingerprint), nullIfEmpty(content.Note), nullIfEmpty(content.Result), content.ResultDropped, stepNames)
}

// claimValues returns the parameters for [claimFields].
func (c *change) claimValues() []any {
	return c.valuesWith(int64(c.Content.TTL), nullIfEmpty(c.Content.Fingerprint), nullIfEmpty(c.Content.Note))
}

// finishValues returns the parameters for [finishFields].
func (c *change) finishValues() []any {
	return c.valuesWith(c.expiresIn(), nullIfEmpty(c.Content.Result), c.Content.ResultDropped, int64(c.Content.TTL))
}

// valuesWith returns the parameters with which every write starts, and then rest.
func (c *change) valuesWith(rest ...any) []any {
	first := [...]any{[]byte(c.Key), c.lock, c.version, int64(c.Token.Owner), int64(c.Token.Serial)}
	return slices.Concat(first[:], rest)
}

// expiresIn is a number of microseconds, or nil for never.
func (c *change) expiresIn() any {
	if c.Action != backend.Put || c.ExpiresIn == backend.Forever {
		return nil
	}
	return c.ExpiresIn.Microseconds()
}

// conditionalValues returns the parameters for [writeFields] and [conditionFields].
func (c *change) conditionalValues() []any { return append(c.values(), c.condition()...) }

func (c *change) condition() []any {
	if c.replaces != 0 {
		return []any{c.replaces, false, true, c.KeepSteps}
	}
	return []any{int64(c.Seen[0]), c.IsForClaim(), false, c.KeepSteps}
}

// stepValues returns the parameters for [addStepsSQL].
func (c *change) stepValues() []any {
	names, values, dropped := array{oid: pgtype.ByteaOID}, array{oid: pgtype.ByteaOID}, array{oid: pgtype.BoolOID}
	for _, step := range c.Steps {
		names.elements = append(names.elements, []byte(step.Name))
		values.elements = append(values.elements, nullIfEmpty(step.Value))
		dropped.elements = append(dropped.elements, step.ValueDropped)
	}
	return append(c.conditionalValues(), names, values, dropped)
}

// holdsFor reports whether the write's condition holds for a judged row.
func (c *change) holdsFor(row *backend.Row) bool {
	absent := row.State == backend.Absent
	claimed := !absent && row.State != backend.Completed && row.Token == c.Token
	switch c.If {
	case backend.IfAbsent:
		return absent
	case backend.IfUnchanged:
		return !absent && row.Version == c.Seen
	case backend.IfClaimed:
		return claimed
	}
	return claimed || absent
}

func nullIfEmpty(data []byte) any {
	if len(data) == 0 {
		return nil
	}
	return data
}
