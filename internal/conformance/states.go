package conformance

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

var stateCases = []testCase{
	{"Begin", testBeginInEachSituation},
	{"Forget", testForgetInEachSituation},
	{"Resolve", testResolveInEachSituation},
	{"AKeyWithoutAFingerprintMatchesAny", testKeyWithoutAFingerprint},
	{"RefusalsWriteNothing", testRefusalsWriteNothing},
	{"RefusalsWriteNothingWithATTLOfNearlyForever", testRefusalsNearForever},
	{"AReadOnlyStoreAnswersAndNeverWrites", testReadOnly},
	{"OneClaimAmongMany", testOneClaimAmongMany},
}

// A situation is what a call finds at its key.
type situation struct {
	name  string
	state idemstore.State // as callers see it; zero if there is no record
}

// situations are the columns of the tables below. A key is orphaned when its
// owner was killed.
var situations = [...]situation{
	{"absent", 0},
	{"expired", 0},
	{"in progress", idemstore.InProgress},
	{"completed", idemstore.Completed},
	{"abandoned", idemstore.Interrupted},
	{"orphaned", idemstore.Interrupted},
	{"aborted", idemstore.Aborted},
}

// outcomes holds the error that a call returns in each situation.
type outcomes [len(situations)]error

func (at situation) key(row string) string { return row + " on " + at.name }

// arrange makes a key in each situation for each row of a table. It returns a
// store that, if there are peers, has made none of them.
func arrange(t *testing.T, f *fixture, rows ...string) *idemstore.Store {
	doomed := f.open()
	for _, row := range rows {
		seed(t, doomed, row+" on expired", idemstore.Interrupted)
		seed(t, doomed, row+" on orphaned", idemstore.InProgress)
	}
	f.kill(doomed)
	f.advance(seededTTL)

	s, peer := f.openPair()
	for _, row := range rows {
		seed(t, s, row+" on in progress", idemstore.InProgress)
		seed(t, s, row+" on completed", idemstore.Completed)
		seed(t, s, row+" on abandoned", idemstore.Interrupted)
		seed(t, s, row+" on aborted", idemstore.Aborted)
	}
	f.advance(time.Hour)
	return peer
}

// seeded returns the record that arrange has left for a row, without its times.
func (at situation) seeded(row string) idemstore.Record {
	rec := idemstore.Record{
		Key:         at.key(row),
		State:       at.state,
		TTL:         seededTTL,
		Attempts:    1,
		Fingerprint: fingerprintOf("payload"),
		Steps:       []string{"first"},
	}
	if at.state == idemstore.Completed {
		rec.Result = []byte("result")
	}
	return rec
}

// A beginRow is a row of the state table: a Begin's options, and its outcomes.
type beginRow struct {
	name string
	beginOptions
	want outcomes
}

func testBeginInEachSituation(t *testing.T, f *fixture) {
	var (
		busy     = idemstore.ErrInProgress
		done     = idemstore.ErrCompleted
		unknown  = idemstore.ErrInterrupted
		mismatch = idemstore.ErrMismatch
	)
	table := []beginRow{
		{"plain", beginOptions{}, outcomes{nil, nil, busy, done, unknown, unknown, nil}},
		{"same payload", beginOptions{payload: "payload"}, outcomes{nil, nil, busy, done, unknown, unknown, nil}},
		{"resume", beginOptions{resume: true}, outcomes{nil, nil, busy, done, nil, nil, nil}},
		{"resume with a TTL", beginOptions{resume: true, ttl: time.Hour}, outcomes{nil, nil, busy, done, nil, nil, nil}},
		{"other payload", beginOptions{payload: "other", wait: true, resume: true}, outcomes{nil, nil, mismatch, mismatch, mismatch, mismatch, mismatch}},
		{"force", beginOptions{force: true}, outcomes{nil, nil, busy, nil, nil, nil, nil}},
		{"force with other payload", beginOptions{payload: "other", force: true}, outcomes{nil, nil, busy, nil, nil, nil, nil}},
	}
	var names []string
	for _, row := range table {
		names = append(names, row.name)
	}
	s := arrange(t, f, names...)
	for _, row := range table {
		for i, at := range situations {
			if row.want[i] == nil {
				requireGranted(t, f, s, row, at)
			} else {
				requireRefused(t, s, row, at, row.want[i])
			}
		}
	}
}

func requireRefused(t *testing.T, s *idemstore.Store, row beginRow, at situation, refusal error) {
	want := at.seeded(row.name)
	rec := refused(t, s, want.Key, refusal, row.list()...)
	assert.Equal(t, want, withoutTimes(get(t, s, want.Key)))
	if errors.Is(refusal, idemstore.ErrMismatch) {
		want.Result = nil // it belongs to another request
	}
	assert.Equal(t, want, withoutTimes(rec))
}

func requireGranted(t *testing.T, f *fixture, s *idemstore.Store, row beginRow, at situation) {
	key := at.key(row.name)
	want := idemstore.Record{Key: key, TTL: 24 * time.Hour}
	carriesOn := at.state != 0 && !row.force
	if carriesOn {
		want = at.seeded(row.name)
	}
	want.State = idemstore.InProgress
	want.Attempts++
	want.TTL = cmp.Or(row.ttl, want.TTL)
	if row.payload != "" {
		want.Fingerprint = fingerprintOf(row.payload)
	}

	c, rec, err := s.Begin(bg, key, row.list()...)
	require.NoError(t, err, key)
	assert.Equal(t, carriesOn && at.state == idemstore.Interrupted, c.Resumed(), key)
	for _, shown := range []idemstore.Record{rec, c.Record(), get(t, s, key)} {
		assert.Equal(t, want, withoutTimes(shown))
		assert.Zero(t, shown.ExpiresAt, key)
		f.requireNear(f.harness.Now(), shown.StartedAt, "the start of "+key)
	}
	if carriesOn {
		requireSkipped(t, c, "first", "value")
	} else {
		finishStep(t, c, "first", "a new value")
	}
}

func testForgetInEachSituation(t *testing.T, f *fixture) {
	missing := idemstore.ErrNotFound
	want := outcomes{missing, missing, idemstore.ErrInProgress, nil, nil, nil, nil}
	s := arrange(t, f, "forget")
	for i, at := range situations {
		key := at.key("forget")
		require.ErrorIs(t, s.Forget(bg, key), want[i], key)
		if at.state == idemstore.InProgress {
			assert.Equal(t, at.seeded("forget"), withoutTimes(get(t, s, key)))
			continue
		}
		requireAbsent(t, s, key)
		fresh := idemstore.Record{Key: key, State: idemstore.InProgress, TTL: 24 * time.Hour, Attempts: 1}
		assert.Equal(t, fresh, withoutTimes(begin(t, s, key).Record()))
	}
}

func testResolveInEachSituation(t *testing.T, f *fixture) {
	missing := idemstore.ErrNotFound
	want := outcomes{missing, missing, idemstore.ErrInProgress, idemstore.ErrCompleted, nil, nil, nil}
	s := arrange(t, f, "resolve")
	for i, at := range situations {
		rec := at.seeded("resolve")
		require.ErrorIs(t, s.Resolve(bg, rec.Key, []byte("by hand")), want[i], rec.Key)
		if at.state == 0 {
			requireAbsent(t, s, rec.Key)
			continue
		}
		if want[i] == nil {
			rec.State = idemstore.Completed
			rec.Result = []byte("by hand")
			f.requireExpiresIn(seededTTL, get(t, s, rec.Key))
		}
		assert.Equal(t, rec, withoutTimes(get(t, s, rec.Key)))
	}
}

func testKeyWithoutAFingerprint(t *testing.T, f *fixture) {
	s := f.open()
	complete(t, s, "completed", "result")
	refused(t, s, "completed", idemstore.ErrCompleted, withPayload("any"))

	// The first attempt that has a fingerprint ties the key to it, even if its
	// payload is empty.
	require.NoError(t, begin(t, s, "resumed").Abandon())
	complete(t, s, "resumed", "result", idemstore.WithResume(), withPayload(""))
	refused(t, s, "resumed", idemstore.ErrCompleted, withPayload(""))
	refused(t, s, "resumed", idemstore.ErrMismatch, withPayload("other"))
}

func testRefusalsWriteNothing(t *testing.T, f *fixture) {
	s := f.open()
	seedEachState(t, s)
	commits := stats(t, s).Commits
	f.advance(time.Hour)

	refused(t, s, "in-progress", idemstore.ErrInProgress)
	f.requireExpiresIn(seededTTL-time.Hour, refused(t, s, "completed", idemstore.ErrCompleted, idemstore.WithTTL(idemstore.Forever)))
	f.requireExpiresIn(seededTTL-time.Hour, refused(t, s, "interrupted", idemstore.ErrInterrupted))
	f.requireExpiresIn(seededTTL-time.Hour, refused(t, s, "aborted", idemstore.ErrMismatch, withPayload("other")))
	require.ErrorIs(t, s.Forget(bg, "absent"), idemstore.ErrNotFound)
	require.ErrorIs(t, s.Resolve(bg, "completed", nil), idemstore.ErrCompleted)
	f.requireCommits(s, commits)
}

// Such a TTL gives no expiry, which must not be taken for one that has yet to start.
func testRefusalsNearForever(t *testing.T, f *fixture) {
	ttl := idemstore.WithTTL(idemstore.Forever - 1)
	doomed := f.open()
	f.advance(time.Hour)
	begin(t, doomed, "orphaned", ttl)
	f.kill(doomed)
	s := f.open()
	require.NoError(t, begin(t, s, "abandoned", ttl).Abandon())
	refused(t, s, "orphaned", idemstore.ErrInterrupted)

	commits := stats(t, s).Commits
	refused(t, s, "abandoned", idemstore.ErrInterrupted)
	refused(t, s, "orphaned", idemstore.ErrInterrupted)
	f.requireCommits(s, commits)
}

func testReadOnly(t *testing.T, f *fixture) {
	writer := f.open()
	seedEachState(t, writer)
	require.NoError(t, writer.Close())

	s := f.openWith(idemstore.Options{ReadOnly: true})
	assert.Equal(t, "result", string(refused(t, s, "completed", idemstore.ErrCompleted).Result))
	assert.Zero(t, refused(t, s, "in-progress", idemstore.ErrInterrupted).ExpiresAt)
	refused(t, s, "new", idemstore.ErrReadOnly)
	refused(t, s, "aborted", idemstore.ErrReadOnly)
	require.ErrorIs(t, s.Forget(bg, "completed"), idemstore.ErrReadOnly)
	require.ErrorIs(t, s.Resolve(bg, "interrupted", nil), idemstore.ErrReadOnly)
	_, err := s.Sweep(bg)
	require.ErrorIs(t, err, idemstore.ErrReadOnly)
	assert.Equal(t, []int64{0, 1, 2, 1}, countsByState(stats(t, s)))
}

func testOneClaimAmongMany(t *testing.T, f *fixture) {
	s, peer := f.openPair()
	require.NoError(t, begin(t, s, "resumed").Abandon())
	complete(t, s, "forced", "")
	complete(t, s, "expired", "", idemstore.WithTTL(time.Hour))
	f.advance(time.Hour)

	for key, option := range map[string]idemstore.Option{
		"new":     nil,
		"expired": nil,
		"resumed": idemstore.WithResume(),
		"forced":  idemstore.WithForce(),
	} {
		var winner atomic.Pointer[idemstore.Claim]
		var callers sync.WaitGroup
		for range sized(50, 500) {
			for _, store := range []*idemstore.Store{s, peer} {
				callers.Go(func() {
					c, _, err := store.Begin(bg, key, option)
					if err != nil {
						assert.ErrorIs(t, err, idemstore.ErrInProgress, key)
						return
					}
					assert.Nil(t, winner.Swap(c), "a second claim on %s", key)
				})
			}
		}
		callers.Wait()
		require.NotNil(t, winner.Load(), key)
		require.NoError(t, winner.Load().Abort())
	}
	f.requireReserved(s, 0)
	f.requireReserved(peer, 0)
}
