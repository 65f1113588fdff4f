package idemstore

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/internal/backend"
)

var (
	seenVersion = backend.Version{7, 7}
	claimToken  = backend.Token{Owner: 1, Serial: 2}
	earlier     = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
)

// rowIn returns a row that has everything which a later write might keep.
func rowIn(state backend.State) *backend.Row {
	if state == backend.Absent {
		return &backend.Row{Key: "k"}
	}
	return &backend.Row{Key: "k", Version: seenVersion, Token: claimToken, Content: backend.Content{
		State: state, TTL: time.Hour, Attempts: 2, StartedAt: earlier,
		Fingerprint: []byte("stored"), Note: []byte("note"), StepNames: []string{"first"},
	}}
}

func TestRefusals(t *testing.T) {
	claim := func(options beginOptions) func(*backend.Row) error {
		return func(row *backend.Row) error { return checkClaimable(row, &options) }
	}
	forget := func(row *backend.Row) error { _, err := forgetWrite(row); return err }
	resolve := func(row *backend.Row) error { _, err := resolveWrite(row, ending{}); return err }
	same, other := []byte("stored"), []byte("other")
	busy, done, unknown, differs, missing := ErrInProgress, ErrCompleted, ErrInterrupted, ErrMismatch, ErrNotFound

	for _, call := range []struct {
		name   string
		decide func(*backend.Row) error
		want   [5]error // absent, in progress, completed, interrupted, aborted
	}{
		{"plain", claim(beginOptions{}), [5]error{nil, busy, done, unknown, nil}},
		{"same fingerprint", claim(beginOptions{fingerprint: same}), [5]error{nil, busy, done, unknown, nil}},
		{"resume", claim(beginOptions{resume: true}), [5]error{nil, busy, done, nil, nil}},
		{"other fingerprint", claim(beginOptions{fingerprint: other, resume: true}), [5]error{nil, differs, differs, differs, differs}},
		{"force", claim(beginOptions{fingerprint: other, force: true}), [5]error{nil, busy, nil, nil, nil}},
		{"reclaim", claim(beginOptions{reclaim: true}), [5]error{missing, busy, done, nil, missing}},
		{"forget", forget, [5]error{missing, busy, nil, nil, nil}},
		{"resolve", resolve, [5]error{missing, busy, done, nil, nil}},
	} {
		for state, want := range call.want {
			assert.Equal(t, want, call.decide(rowIn(backend.State(state))), "%s on %v", call.name, State(state))
		}
	}

	bare := rowIn(backend.Completed)
	bare.Fingerprint = nil
	bare.ResultDropped = true
	assert.Equal(t, errCompletedWithoutResult, checkClaimable(bare, &beginOptions{fingerprint: other}))
}

func TestWhatAClaimKeeps(t *testing.T) {
	fresh := backend.Content{State: backend.InProgress, TTL: time.Minute, Attempts: 1}
	inherited := backend.Content{State: backend.InProgress, TTL: time.Hour, Attempts: 3, Fingerprint: []byte("stored"), Note: []byte("note")}
	reclaimed := inherited
	reclaimed.StartedAt = earlier
	replaced := backend.Content{State: backend.InProgress, TTL: time.Minute, Attempts: 3, Fingerprint: []byte("own"), Note: []byte("own")}

	for _, row := range []struct {
		name               string
		state              backend.State
		options            beginOptions
		want               backend.Content
		keepSteps, resumed bool
	}{
		{"new", backend.Absent, beginOptions{}, fresh, false, false},
		{"forced", backend.Interrupted, beginOptions{force: true}, fresh, false, false},
		{"after an abort", backend.Aborted, beginOptions{}, inherited, true, false},
		{"resumed", backend.Interrupted, beginOptions{resume: true}, inherited, true, true},
		{"reclaimed", backend.Interrupted, beginOptions{reclaim: true}, reclaimed, true, true},
		{"with its own", backend.Aborted, beginOptions{ownTTL: true, fingerprint: []byte("own"), note: []byte("own")}, replaced, true, false},
	} {
		row.options.ttl = time.Minute
		want := backend.Write{Key: "k", Action: backend.Claim, If: backend.IfUnchanged, Seen: seenVersion, Content: row.want, KeepSteps: row.keepSteps}
		if row.state == backend.Absent {
			want.If, want.Seen = backend.IfAbsent, backend.Version{}
		}
		assert.Equal(t, want, claimWrite(rowIn(row.state), &row.options), row.name)
		assert.Equal(t, row.resumed, resumes(rowIn(row.state), &row.options), row.name)
	}
}

func TestEndingWrites(t *testing.T) {
	steps := []string{"first"}
	for _, row := range []struct {
		name    string
		asked   ending
		inDoubt bool
		steps   []string
		want    backend.State // Absent if the row is deleted
	}{
		{"complete", ending{state: Completed}, true, steps, backend.Completed},
		{"abandon", ending{state: Interrupted}, false, nil, backend.Interrupted},
		{"abort", ending{state: Aborted}, false, nil, backend.Absent},
		{"abort after a step", ending{state: Aborted}, false, steps, backend.Aborted},
		{"abort in doubt", ending{state: Aborted}, true, nil, backend.Interrupted},
		{"release", ending{state: Aborted, checked: true}, true, nil, backend.Absent},
		{"release after a step", ending{state: Aborted, checked: true}, true, steps, backend.Aborted},
	} {
		end := row.asked
		end.state = endState(end, row.inDoubt)
		write := endingWrite(rowIn(backend.InProgress), row.steps, end)
		require.True(t, write.IsForClaim(), row.name)
		assert.Equal(t, claimToken, write.Token, row.name)
		assert.Equal(t, row.want == backend.Completed, write.If == backend.IfClaimedOrAbsent, row.name)
		if row.want == backend.Absent {
			assert.Equal(t, backend.Delete, write.Action, row.name)
			continue
		}
		assert.Equal(t, backend.Put, write.Action, row.name)
		assert.Equal(t, row.want, write.Content.State, row.name)
		assert.Equal(t, time.Hour, write.ExpiresIn, row.name)
		assert.Equal(t, row.want != backend.Completed, write.KeepSteps, row.name)
		assert.Equal(t, row.want != backend.Completed, write.Content.Note != nil, row.name)
	}
}

func TestCompletionsWithoutAClaim(t *testing.T) {
	resolved, err := resolveWrite(rowIn(backend.Interrupted), ending{result: []byte("result")})
	require.NoError(t, err)
	assert.Equal(t, backend.Write{
		Key: "k", Action: backend.Put, If: backend.IfUnchanged, Seen: seenVersion, ExpiresIn: time.Hour,
		Content: backend.Content{
			State: backend.Completed, TTL: time.Hour, Attempts: 2, StartedAt: earlier,
			Fingerprint: []byte("stored"), Result: []byte("result"), StepNames: []string{"first"},
		},
	}, resolved)

	dropped := ending{dropped: errors.New("too large")}
	carriedOn := completeAtOnceWrite(rowIn(backend.Aborted), &beginOptions{}, dropped)
	assert.Equal(t, []string{"first"}, carriedOn.Content.StepNames)
	assert.True(t, carriedOn.Content.ResultDropped)
	assert.False(t, carriedOn.KeepSteps)
	assert.Empty(t, completeAtOnceWrite(rowIn(backend.Aborted), &beginOptions{force: true}, dropped).Content.StepNames)
}

func TestOnlyTheReportedOrphanGetsItsTTL(t *testing.T) {
	row := rowIn(backend.Interrupted)
	_, err := startTTLWrite(row, claimToken)
	require.ErrorIs(t, err, errNotOrphaned)

	row.Orphaned = true
	_, err = startTTLWrite(row, backend.Token{Owner: 9})
	require.ErrorIs(t, err, errNotOrphaned)
	write, err := startTTLWrite(row, claimToken)
	require.NoError(t, err)
	assert.Equal(t, time.Hour, write.ExpiresIn)
	assert.Equal(t, claimToken, write.Token)
	assert.True(t, write.KeepSteps)
}
