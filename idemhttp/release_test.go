package idemhttp_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
)

// These tests run on a store that the first release wrote. See testdata/release.

type spelling struct {
	Query  string
	Header http.Header
	Body   []byte
}

// An oldRequest has a record in that store, with the finished step "charge".
type oldRequest struct {
	Path, Key, State string
	Custom           bool
	Sent, Respelled  spelling
}

func openReleaseStore(t *testing.T) (*idemstore.Store, map[string]oldRequest) {
	compressed, err := os.ReadFile("testdata/release/store.db.gz")
	require.NoError(t, err)
	inflating, err := gzip.NewReader(bytes.NewReader(compressed))
	require.NoError(t, err)
	image, err := io.ReadAll(inflating)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "idem.db")
	require.NoError(t, os.WriteFile(path, image, 0o600))
	store, err := idemstore.Open(path, nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })

	lines, err := os.ReadFile("testdata/release/requests.json")
	require.NoError(t, err)
	byPath := map[string]oldRequest{}
	for line := range bytes.Lines(lines) {
		var old oldRequest
		require.NoError(t, json.Unmarshal(line, &old))
		byPath[old.Path] = old
	}
	require.Len(t, byPath, 48)
	return store, byPath
}

// An upgraded service gets the retries of one old request.
type upgraded struct {
	*service
	old     oldRequest
	charges atomic.Int64
}

// upgrade starts a service whose handler charges in a step, calls then, and answers with the receipt.
func upgrade(t *testing.T, store *idemstore.Store, old oldRequest, opts idemhttp.Options, then func(*http.Request)) *upgraded {
	opts.DeriveKey = true
	if old.Custom {
		opts.Fingerprint = func(_ *http.Request, body []byte) []byte { return body }
	}
	u := &upgraded{old: old}
	u.service = setup{store: store, opts: opts, handler: func(w http.ResponseWriter, r *http.Request) {
		receipt, err := idemstore.Step(r.Context(), idemhttp.ClaimFrom(r.Context()), "charge", func(context.Context) (string, error) {
			u.charges.Add(1)
			return "new receipt", nil
		})
		assert.NoError(t, err)
		if then != nil {
			then(r)
		}
		fmt.Fprint(w, receipt)
	}}.start(t, direct)
	return u
}

func (u *upgraded) spelled(s spelling) *http.Request {
	r := u.request(http.MethodPost, u.old.Path+"?"+s.Query, string(s.Body), keyHeader, u.old.Key)
	maps.Copy(r.Header, s.Header)
	return r
}

func (u *upgraded) retry() reply { return u.do(u.spelled(u.old.Sent)) }

func TestReleaseRecordsMatchTheirRequests(t *testing.T) {
	store, requests := openReleaseStore(t)
	for path, old := range requests {
		t.Run(path, func(t *testing.T) {
			u := upgrade(t, store, old, idemhttp.Options{}, nil)
			wantRuns := 1
			switch old.State {
			case "completed":
				wantRuns = 0
			case "interrupted", "killed":
				assertProblem(t, u.retry(), http.StatusInternalServerError, "outcome-unknown")
				u.assertRuns(0)
				u = upgrade(t, store, old, idemhttp.Options{Resume: true}, nil)
			}
			assert.Equal(t, "old receipt", u.retry().body)
			assert.Equal(t, "old receipt", u.retry().body)
			if strings.HasPrefix(path, "/sorted") {
				assert.Equal(t, "old receipt", u.do(u.spelled(old.Respelled)).body)
			}
			if old.Key != "" {
				refuse := func(string, string) (time.Time, error) { return time.Time{}, errors.New("expired") }
				assert.Equal(t, "old receipt", upgrade(t, store, old, idemhttp.Options{CheckKey: refuse}, nil).retry().body)
				assertProblem(t, u.do(u.spelled(spelling{Query: "other"})), http.StatusUnprocessableEntity, "key-reused")
			}
			u.assertRuns(wantRuns)
			assert.Zero(t, u.charges.Load())
		})
	}
}

func TestReleaseRecordsInProgress(t *testing.T) {
	store, requests := openReleaseStore(t)
	for path, old := range requests {
		if old.State != "aborted" {
			continue
		}
		t.Run(path, func(t *testing.T) {
			g := newGate(t)
			u := upgrade(t, store, old, idemhttp.Options{}, func(*http.Request) { g.pass() })
			running := u.background(u.spelled(old.Sent))
			<-g.reached
			assertProblem(t, u.retry(), http.StatusConflict, "in-progress")
			if old.Key == "" {
				assertProblem(t, u.do(u.spelled(old.Respelled)), http.StatusConflict, "in-progress")
			}
			g.open()
			first := <-running
			assertReplay(t, first, u.retry())
			if old.Key == "" {
				assertReplay(t, first, u.do(u.spelled(old.Respelled)))
			}
			u.assertRuns(1)
			assert.Zero(t, u.charges.Load())
		})
	}
}

func TestOldDerivedKeyDoesNotRunAfterAnotherSpellingHas(t *testing.T) {
	store, requests := openReleaseStore(t)
	u := upgrade(t, store, requests["/form/aborted/derived"], idemhttp.Options{}, nil)
	first := u.do(u.spelled(u.old.Respelled))
	assertReplay(t, first, u.retry())
	assertReplay(t, first, u.retry())
	u.assertRuns(1)
}

// A retry has seen the old record and waits for it. The record goes, so the retry is granted a key
// that the request's other spellings do not look at.
func TestOldDerivedKeyGoesWhileARetryWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, requests := openReleaseStore(t)
		old := requests["/form/aborted/derived"]
		var oldKey string
		peek := upgrade(t, store, old, idemhttp.Options{}, func(r *http.Request) {
			claim := idemhttp.ClaimFrom(r.Context())
			oldKey = claim.Record().Key
			assert.NoError(t, claim.Abort())
		})
		peek.retry()
		holder, _, err := store.Begin(t.Context(), oldKey, idemstore.WithForce())
		require.NoError(t, err)

		g := newGate(t)
		u := upgrade(t, store, old, idemhttp.Options{Wait: time.Hour}, func(*http.Request) { g.pass() })
		waiting := u.background(u.spelled(old.Sent))
		synctest.Wait()
		require.NoError(t, holder.Abort())
		<-g.reached
		same, other := u.background(u.spelled(old.Sent)), u.background(u.spelled(old.Respelled))
		synctest.Wait()
		g.open()
		first := <-waiting
		assertReplay(t, first, <-same)
		assertReplay(t, first, <-other)
		assert.EqualValues(t, 1, u.charges.Load())
		_, err = store.Get(t.Context(), oldKey)
		assert.ErrorIs(t, err, idemstore.ErrNotFound)
	})
}
