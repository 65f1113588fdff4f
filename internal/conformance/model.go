package conformance

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/idemstore/idemstore"
)

// Package rapid takes its settings only from flags. These defaults make the
// model repeatable and quick, and the command line still overrides them.
func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "20", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

// RunModel makes random calls, one at a time, and compares each answer with a
// store kept in a plain map. It is part of [Run]. The flags -rapid.checks and
// -rapid.seed give it more runs, or other ones.
func RunModel(t *testing.T, backend Backend) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{fixture: newFixture(t, backend), records: map[string]*modelRecord{}}
		m.stores = append(m.stores, m.openStore())
		if backend.Peers {
			m.stores = append(m.stores, m.openStore())
		}
		t.Repeat(map[string]func(*rapid.T){
			"begin":       m.begin,
			"begin again": m.begin, // twice as likely as the others
			"end":         m.end,
			"step":        m.step,
			"forget":      m.forget,
			"resolve":     m.resolve,
			"get":         m.get,
			"pass time":   m.passTime,
			"sweep":       m.sweep,
			"restart":     m.restart,
			"add many":    m.addMany,
			"upkeep":      func(t *rapid.T) { m.upkeep(m.drawStore(t)) },
		})
		m.compareAll(t)
	})
}

const modelTTL = 2 * time.Hour

// A model is a store kept in a plain map, beside the real ones that it drives.
type model struct {
	*fixture
	stores  []*idemstore.Store
	records map[string]*modelRecord
	batches int
}

// A modelRecord has no ExpiresAt, since a harness may advance time by moving
// expiries. It counts down the time that is left instead.
type modelRecord struct {
	idemstore.Record
	left       time.Duration // zero while the TTL is not running
	stepValues []string

	claim   *idemstore.Claim // nil unless in progress
	owner   *idemstore.Store
	resumed bool
}

// settle puts r in a state and starts its TTL.
func (r *modelRecord) settle(state idemstore.State) {
	r.State = state
	r.claim = nil
	if r.TTL != idemstore.Forever {
		r.left = r.TTL
	}
}

func (m *model) openStore() *idemstore.Store { return m.openWith(idemstore.Options{TTL: modelTTL}) }

func (m *model) drawStore(t *rapid.T) *idemstore.Store {
	return m.stores[rapid.IntRange(0, len(m.stores)-1).Draw(t, "store")]
}

func drawKey(t *rapid.T) string {
	longest := strings.Repeat("k", idemstore.MaxKeySize)
	return drawFrom(t, "key", "a", "b", "c", "d", "\x00\xff", longest, "many0-1", "many1-2")
}

func drawValue(t *rapid.T) string {
	return strings.Repeat(rapid.StringN(1, 3, -1).Draw(t, "value"), drawFrom(t, "repeats", 1, 100, 9000))
}

func drawFrom[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

func (m *model) drawClaimed(t *rapid.T) *modelRecord {
	var keys []string
	for key, r := range m.records {
		if r.claim != nil {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		t.Skip("no claim")
	}
	slices.Sort(keys)
	return m.records[drawFrom(t, "claim", keys...)]
}

func (m *model) requireSame(t *rapid.T, want *modelRecord, got idemstore.Record) {
	t.Helper()
	require.Equal(t, withoutTimes(want.Record), withoutTimes(got))
	m.requireNear(want.StartedAt, got.StartedAt, "the start")
	if want.left == 0 {
		require.Zero(t, got.ExpiresAt)
	} else {
		m.requireExpiresIn(want.left, got)
	}
}

// refusal returns the error with which Begin refuses r, which may be nil.
func (r *modelRecord) refusal(o beginOptions) error {
	switch {
	case r == nil, o.force && r.claim == nil:
		return nil
	case !o.force && o.payload != "" && r.Fingerprint != nil && !bytes.Equal(fingerprintOf(o.payload), r.Fingerprint):
		return idemstore.ErrMismatch
	case r.State == idemstore.InProgress:
		return idemstore.ErrInProgress
	case r.State == idemstore.Completed:
		return idemstore.ErrCompleted
	case r.State == idemstore.Interrupted && !o.resume:
		return idemstore.ErrInterrupted
	}
	return nil
}

func (m *model) begin(t *rapid.T) {
	s := m.drawStore(t)
	key := drawKey(t)
	how := drawFrom(t, "how", "", "", "resume", "force")
	o := beginOptions{
		ttl:     drawFrom(t, "ttl", 0, time.Hour, 5*time.Hour, idemstore.Forever),
		payload: drawFrom(t, "payload", "", "", "x", "y"),
		resume:  how == "resume",
		force:   how == "force",
	}
	r := m.records[key]
	if refusal := r.refusal(o); refusal != nil {
		if errors.Is(refusal, idemstore.ErrInterrupted) && r.left == 0 {
			r.settle(idemstore.Interrupted)
		}
		shown := *r
		if errors.Is(refusal, idemstore.ErrMismatch) {
			shown.Result = nil
		}
		m.requireSame(t, &shown, refused(t, s, key, refusal, o.list()...))
		return
	}

	claim, got, err := s.Begin(bg, key, o.list()...)
	require.NoError(t, err)
	if r == nil || o.force {
		r = &modelRecord{Record: idemstore.Record{Key: key, TTL: modelTTL}}
		m.records[key] = r
	}
	r.resumed = r.State == idemstore.Interrupted
	r.State = idemstore.InProgress
	r.claim = claim
	r.owner = s
	r.left = 0
	r.Attempts++
	r.StartedAt = m.harness.Now()
	r.TTL = cmp.Or(o.ttl, r.TTL)
	if o.payload != "" {
		r.Fingerprint = fingerprintOf(o.payload)
	}
	m.requireSame(t, r, got)
	require.Equal(t, r.resumed, claim.Resumed())
	for i, name := range r.Steps {
		requireSkipped(t, claim, name, r.stepValues[i])
	}
}

func (m *model) end(t *rapid.T) {
	r := m.drawClaimed(t)
	claim := r.claim
	switch drawFrom(t, "ending", "complete", "abort", "abandon") {
	case "complete":
		r.Result = []byte(drawValue(t))
		require.NoError(t, claim.Complete(r.Result))
		r.settle(idemstore.Completed)
	case "abandon":
		require.NoError(t, claim.Abandon())
		r.settle(idemstore.Interrupted)
	case "abort":
		require.NoError(t, claim.Abort())
		switch {
		case r.resumed:
			r.settle(idemstore.Interrupted)
		case len(r.Steps) > 0:
			r.settle(idemstore.Aborted)
		default:
			delete(m.records, r.Key)
		}
	}
	require.ErrorIs(t, claim.Complete(nil), idemstore.ErrClaimDone)
}

func (m *model) step(t *rapid.T) {
	r := m.drawClaimed(t)
	name := fmt.Sprint("step", len(r.Steps))
	value := drawValue(t)
	finishStep(t, r.claim, name, value)
	r.Steps = append(r.Steps, name)
	r.stepValues = append(r.stepValues, value)
	m.requireSame(t, r, r.claim.Record())
}

func (m *model) forget(t *rapid.T) {
	key := drawKey(t)
	err := m.drawStore(t).Forget(bg, key)
	r := m.records[key]
	switch {
	case r == nil:
		require.ErrorIs(t, err, idemstore.ErrNotFound)
	case r.claim != nil:
		require.ErrorIs(t, err, idemstore.ErrInProgress)
	default:
		require.NoError(t, err)
		delete(m.records, key)
	}
}

func (m *model) resolve(t *rapid.T) {
	key := drawKey(t)
	result := []byte(drawValue(t))
	err := m.drawStore(t).Resolve(bg, key, result)
	r := m.records[key]
	switch {
	case r == nil:
		require.ErrorIs(t, err, idemstore.ErrNotFound)
	case r.claim != nil:
		require.ErrorIs(t, err, idemstore.ErrInProgress)
	case r.State == idemstore.Completed:
		require.ErrorIs(t, err, idemstore.ErrCompleted)
	default:
		require.NoError(t, err)
		r.Result = result
		r.settle(idemstore.Completed)
	}
}

func (m *model) get(t *rapid.T) {
	s := m.drawStore(t)
	key := drawKey(t)
	if r := m.records[key]; r != nil {
		m.requireSame(t, r, get(t, s, key))
	} else {
		requireAbsent(t, s, key)
	}
}

// passTime moves by whole ticks, so a record has either expired or a tick to go.
func (m *model) passTime(t *rapid.T) {
	d := drawFrom(t, "time", m.tick(), time.Hour-m.tick(), time.Hour, modelTTL)
	m.advance(d)
	maps.DeleteFunc(m.records, func(_ string, r *modelRecord) bool { return r.left != 0 && r.left <= d })
	for _, r := range m.records {
		r.left = max(0, r.left-d)
	}
}

func (m *model) sweep(t *rapid.T) {
	s := m.drawStore(t)
	sweep(t, s)
	want := make([]int64, idemstore.Aborted)
	for _, r := range m.records {
		want[r.State-idemstore.InProgress]++
	}
	require.Equal(t, want, countsByState(stats(t, s)))
}

// restart closes or kills a store, and later opens another in its place.
func (m *model) restart(t *rapid.T) {
	s := m.drawStore(t)
	// Kills are few, because a server takes a while to be sure of one.
	if drawFrom(t, "how", "close", "close", "close", "kill") == "kill" {
		m.kill(s)
	} else {
		require.NoError(t, s.Close())
	}
	for _, r := range m.records {
		if r.claim != nil && r.owner == s {
			r.State = idemstore.Interrupted
			r.claim = nil
		}
	}
	m.passTime(t)
	m.stores[slices.Index(m.stores, s)] = m.openStore()
}

// addMany writes enough records to make a back end reorganise what it holds.
func (m *model) addMany(t *rapid.T) {
	ttl := drawFrom(t, "ttl", time.Hour, idemstore.Forever)
	keys := numbered(fmt.Sprint("many", m.batches, "-"), drawFrom(t, "records", 5, 40, 300))
	m.batches++
	keys = slices.DeleteFunc(keys, func(key string) bool { return m.records[key] != nil })
	completeAll(t, m.drawStore(t), keys, ttl)
	for _, key := range keys {
		r := &modelRecord{Record: idemstore.Record{Key: key, Result: []byte(key), TTL: ttl, Attempts: 1, StartedAt: m.harness.Now()}}
		r.settle(idemstore.Completed)
		m.records[key] = r
	}
}

func (m *model) compareAll(t *rapid.T) {
	for _, s := range m.stores {
		listed := 0
		for got, err := range s.List(bg, idemstore.Filter{}) {
			require.NoError(t, err)
			want := m.records[got.Key]
			require.NotNil(t, want, "%q is listed", got.Key)
			m.requireSame(t, want, got)
			m.requireSame(t, want, get(t, s, got.Key))
			listed++
		}
		require.Len(t, m.records, listed)
	}
}
