package idempg_test

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idempg"
	"github.com/idemstore/idemstore/internal/pgtest"
)

// quickGrace gives the shortest wait for an answer, and lets an owner ride out a
// stall of the machine.
const quickGrace = 4 * time.Second

func TestWithNoServerNoWorkStarts(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]pgtest.Fault{"refused": pgtest.CutRequest, "silent": pgtest.DropRequest} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			viaProxy, proxy := newSite(t).proxied()
			store := viaProxy.openWithGrace(patience)
			claim := begin(t, store, "held")
			proxy.SetRule(pgtest.Always(fault))
			work := func(context.Context) (int, error) {
				t.Error("work started")
				return 0, nil
			}
			for name, call := range map[string]func(context.Context) error{
				"Do": func(ctx context.Context) error {
					_, _, err := idemstore.Do(ctx, store, "k", func(ctx context.Context, _ *idemstore.Claim) (int, error) { return work(ctx) })
					return err
				},
				"Step":   func(ctx context.Context) error { return errorOf(idemstore.Step(ctx, claim, "step", work)) },
				"Get":    func(ctx context.Context) error { return errorOf(store.Get(ctx, "k")) },
				"Stats":  func(ctx context.Context) error { return errorOf(store.Stats(ctx)) },
				"Sweep":  func(ctx context.Context) error { return errorOf(store.Sweep(ctx)) },
				"Forget": func(ctx context.Context) error { return store.Forget(ctx, "k") },
				"Open": func(ctx context.Context) error {
					_, err := idempg.Open(ctx, newPool(t, viaProxy.url), nil)
					assert.Error(t, err)
					<-ctx.Done() // it may fail sooner
					return ctx.Err()
				},
			} {
				ctx, cancel := context.WithTimeout(bg, 50*time.Millisecond)
				assert.ErrorIs(t, call(ctx), context.DeadlineExceeded, name)
				cancel()
			}
			proxy.SetRule(nil)
			proxy.CutAll()
			require.NoError(t, claim.Complete(nil))
			require.NoError(t, begin(t, store, "k").Complete(nil))
		})
	}
}

func errorOf[T any](_ T, err error) error { return err }

// TestAFaultAtEachRequest breaks, in turn, each request that a key's work makes:
// the claim, a step's check, the step, and the ending.
func TestAFaultAtEachRequest(t *testing.T) {
	t.Parallel()
	faults := map[string]pgtest.Fault{"cut request": pgtest.CutRequest, "cut reply": pgtest.CutReply}
	if !testing.Short() {
		faults["dropped request"] = pgtest.DropRequest
		faults["dropped reply"] = pgtest.DropReply
		faults["dropped tail"] = pgtest.DropTail
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			at := newSite(t)
			peer := at.open()
			var cases sync.WaitGroup
			for n := 1; n <= 4; n++ {
				viaProxy, proxy := at.proxied()
				store := viaProxy.openWithGrace(quickGrace)
				key := fmt.Sprint("the key ", n)
				rule, reached := onRequest(key, n, func() pgtest.Fault { return fault })
				proxy.SetRule(rule)
				cases.Go(func() {
					runs := 0
					_, _, err := idemstore.Do(bg, store, key, func(ctx context.Context, c *idemstore.Claim) (int, error) {
						return idemstore.Step(ctx, c, "charge", func(context.Context) (int, error) {
							runs++
							return runs, nil
						})
					})
					assert.NoError(t, err, key)
					assert.True(t, isClosed(reached), key)
					record, err := peer.Get(bg, key)
					assert.NoError(t, err)
					assert.Equal(t, []any{1, idemstore.Completed, 1, []string{"charge"}}, []any{runs, record.State, record.Attempts, record.Steps}, key)
				})
			}
			cases.Wait()
		})
	}
}

func TestCallsWithShortDeadlinesFreeAKeyThatALostSessionHolds(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	t.Run("Begin", func(t *testing.T) {
		_, store := loseASessionThatHolds(t, "the key")
		eventually(t, "the key is claimed", func() bool {
			brief, cancel := context.WithTimeout(bg, 100*time.Millisecond)
			defer cancel()
			_, _, err := store.Begin(brief, "the key")
			return err == nil
		})
	})
	t.Run("DoTx", func(t *testing.T) {
		at, store := loseASessionThatHolds(t, "the key")
		eventually(t, "the lost session is ended", func() bool {
			tx, err := at.admin.Begin(bg)
			require.NoError(t, err)
			brief, cancel := context.WithTimeout(bg, 20*time.Millisecond)
			defer cancel()
			// Even with the key free, it may not finish in time.
			_, _, _ = idempg.DoTx(brief, store, tx, "the key", func(context.Context) (int, error) { return 1, nil })
			_ = tx.Rollback(bg) // The deadline may have closed its connection.
			return at.number(unfinishedWritesSQL) == 0
		})
	})
}

const unfinishedWritesSQL = `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
	AND backend_xid IS NOT NULL AND wait_event_type = 'Client'`

// loseASessionThatHolds returns another store than the session's. They have a database of their own,
// since any store ends the stalled sessions of all schemas.
func loseASessionThatHolds(t *testing.T, key string) (*site, *idemstore.Store) {
	at := newSite(t).at(pgtest.URL(t))
	at.admin = newPool(t, at.url)
	viaProxy, proxy := at.proxied()
	lost, store := viaProxy.openWithGrace(patience), at.openWithGrace(quickGrace)
	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	rule, _ := onRequest(key, 1, func() pgtest.Fault {
		cancel()
		return pgtest.DropTail
	})
	proxy.SetRule(rule)
	_, _, err := lost.Begin(ctx, key)
	require.ErrorIs(t, err, context.Canceled)
	eventually(t, "the lost session is writing", func() bool { return at.number(unfinishedWritesSQL) > 0 })
	return at, store
}

// delayOnce holds back the next request that holds text, until release is called.
func delayOnce(proxy *pgtest.Proxy, text string) (reached <-chan struct{}, release func()) {
	released := make(chan struct{})
	rule, reached := onRequest(text, 1, func() pgtest.Fault {
		<-released
		return pgtest.Pass
	})
	proxy.SetRule(rule)
	return reached, func() { close(released) }
}

// claimNote lets a rule pick out a claim. Its key would not do: a store whose last
// heartbeat is old reads the key first.
const claimNote = "only in the claim"

var withClaimNote = idemstore.WithNote([]byte(claimNote))

func TestAClaimThatArrivesLateIsRemoved(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	at := newSite(t)
	viaProxy, proxy := at.proxied()
	store, peer := viaProxy.openWithGrace(quickGrace), at.open()
	at.exec(`CREATE SEQUENCE @.inserts;
		CREATE FUNCTION @.count() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN PERFORM nextval('@.inserts'); RETURN NULL; END$$;
		CREATE TRIGGER count AFTER INSERT ON @.keys FOR EACH ROW EXECUTE FUNCTION @.count()`)
	inserts := func() int64 { return at.number(`SELECT last_value FROM @.inserts`) }
	deliver := func(release func()) {
		before := inserts()
		release()
		eventually(t, "the delayed claim has arrived", func() bool { return inserts() > before })
	}

	_, release := delayOnce(proxy, claimNote)
	require.NoError(t, begin(t, store, "retried", withClaimNote).Abort())
	deliver(release)
	require.NoError(t, begin(t, peer, "retried", idemstore.WithWait()).Abort())

	reached, release := delayOnce(proxy, claimNote)
	ctx, cancel := context.WithCancel(bg)
	caller := inBackground(func() error {
		_, _, err := store.Begin(ctx, "given up", withClaimNote)
		return err
	})
	<-reached
	cancel()
	require.ErrorIs(t, await(t, caller), context.Canceled)
	deliver(release)
	require.NoError(t, begin(t, peer, "given up", idemstore.WithWait()).Abort())
}

// The claim is made, but its owner hears of it only after others have settled the key.
func TestAClaimWhoseReplyIsLateStartsNoWork(t *testing.T) {
	t.Parallel()
	at := newSite(t)
	viaProxy, proxy := at.proxied()
	store, peer := viaProxy.openWithGrace(shortGrace), at.open()
	holding := make(chan func(), 1)
	rule, _ := onRequest(claimNote, 1, func() pgtest.Fault {
		holding <- proxy.HoldReplies()
		return pgtest.Pass
	})
	require.NoError(t, begin(t, store, "so that the owner is confirmed").Complete(nil))
	proxy.SetRule(rule)
	late := inBackground(func() error {
		_, _, err := store.Begin(bg, "the key", withClaimNote)
		return err
	})
	release := <-holding
	defer release()
	eventually(t, "the owner is taken for dead", func() bool {
		require.NoError(t, errorOf(peer.Sweep(bg)))
		return at.number(`SELECT count(*) FROM @.owners`) == 1
	})
	require.NoError(t, begin(t, peer, "the key", idemstore.WithResume()).Complete(nil))
	release()
	require.ErrorIs(t, await(t, late), idemstore.ErrCompleted)
}

// The claim is made and its reply is lost. Its owner is taken for dead, comes back
// and takes the row under its new name, while others still act on the row as it was.
func TestAClaimThatIsTakenAgainIsSafeFromEarlierDecisions(t *testing.T) {
	t.Parallel()
	at := newSite(t)
	viaProxy, proxy := at.proxied()
	store, peer := viaProxy.openWithGrace(mortalGrace), at.open()
	lose, lost := onRequest(claimNote, 1, func() pgtest.Fault { return pgtest.CutReply })
	proxy.SetRule(func(request []byte) pgtest.Fault {
		if isClosed(lost) {
			return pgtest.CutRequest
		}
		return lose(request)
	})
	claimed := inBackground(func() error {
		_, _, err := store.Begin(bg, "the key", withClaimNote)
		return err
	})
	eventually(t, "the claim is made", func() bool { return at.number(`SELECT count(*) FROM @.keys`) == 1 })
	eventually(t, "the owner is taken for dead", func() bool {
		require.NoError(t, errorOf(peer.Sweep(bg)))
		return at.number(`SELECT count(*) FROM @.owners`) == 1
	})
	before := at.number(`SELECT version FROM @.keys`)

	// The store's search for strays reads the row before it is taken again, and deletes it after.
	deleting, granted := make(chan struct{}), make(chan struct{})
	noteDeleting := sync.OnceFunc(func() { close(deleting) })
	holdUntil := func(event <-chan struct{}) {
		select {
		case <-event:
		case <-time.After(500 * time.Millisecond): // the two may share a batch, and would then wait for each other
		}
	}
	proxy.SetRule(func(request []byte) pgtest.Fault {
		switch {
		case bytes.Contains(request, []byte("WITH updated")):
			holdUntil(deleting)
		case bytes.Contains(request, []byte("keys k USING")):
			noteDeleting()
			holdUntil(granted)
		}
		return pgtest.Pass
	})
	require.NoError(t, await(t, claimed))
	assert.NotEqual(t, before, at.number(`SELECT version FROM @.keys`))
	close(granted)
	time.Sleep(200 * time.Millisecond)
	refused(t, peer, "the key", idemstore.ErrInProgress)
}

func TestARefusalLacksNoStepThatOthersHaveSeen(t *testing.T) {
	t.Parallel()
	at := newSite(t)
	viaProxy, proxy := at.proxied()
	store, peer := viaProxy.open(), at.open()
	claim := begin(t, store, "k")
	lose, _ := onRequest("charge", 1, func() pgtest.Fault { return pgtest.CutReply })
	retry := make(chan struct{})
	proxy.SetRule(func(request []byte) pgtest.Fault {
		fault := lose(request)
		if fault == pgtest.Pass && bytes.Contains(request, []byte("charge")) {
			<-retry
		}
		return fault
	})
	stepped := inBackground(func() error {
		return errorOf(idemstore.Step(bg, claim, "charge", func(context.Context) (int, error) { return 1, nil }))
	})
	eventually(t, "a peer sees the step", func() bool {
		record, err := peer.Get(bg, "k")
		return err == nil && len(record.Steps) == 1
	})

	brief, cancel := context.WithTimeout(bg, 50*time.Millisecond)
	defer cancel()
	_, _, err := store.Begin(brief, "k")
	assert.ErrorIs(t, err, context.DeadlineExceeded, "it waits for the step's commit")
	close(retry)
	require.NoError(t, await(t, stepped))
	_, record, err := store.Begin(bg, "k")
	require.ErrorIs(t, err, idemstore.ErrInProgress)
	assert.Len(t, record.Steps, 1)
}

// loseReply makes call lose the answer to its nth request for key, and lets it
// try again only after meanwhile has run.
func loseReply(t *testing.T, proxy *pgtest.Proxy, key string, n int, call func() error, meanwhile func()) error {
	first, reached := onRequest(key, n, func() pgtest.Fault { return pgtest.CutReply })
	resume := make(chan struct{})
	proxy.SetRule(func(request []byte) pgtest.Fault {
		if isClosed(reached) && bytes.Contains(request, []byte(key)) {
			<-resume
		}
		return first(request)
	})
	outcome := inBackground(call)
	<-reached
	meanwhile()
	close(resume)
	return await(t, outcome)
}

func TestALostReplyUndoesNothingThatCameAfter(t *testing.T) {
	t.Parallel()
	at := newSite(t)
	viaProxy, proxy := at.proxied()
	store, peer := viaProxy.open(), at.open()

	claim := begin(t, store, "forgotten")
	require.NoError(t, loseReply(t, proxy, "forgotten", 1, func() error { return claim.Complete(nil) }, func() {
		awaitState(t, peer, "forgotten", idemstore.Completed)
		require.NoError(t, peer.Forget(bg, "forgotten"))
	}))
	assert.Zero(t, stateOf(t, peer, "forgotten"))

	claim = begin(t, store, "given back")
	require.NoError(t, loseReply(t, proxy, "given back", 1, claim.Abort, func() {
		begin(t, peer, "given back", idemstore.WithWait())
	}))
	assert.Equal(t, idemstore.InProgress, stateOf(t, peer, "given back"))

	require.NoError(t, begin(t, store, "used again").Abandon())
	err := loseReply(t, proxy, "used again", 2, func() error { return store.Forget(bg, "used again") }, func() {
		awaitState(t, peer, "used again", 0)
		require.NoError(t, begin(t, peer, "used again").Complete(nil))
	})
	assert.ErrorContains(t, err, "may or may not")
	assert.Equal(t, idemstore.Completed, stateOf(t, peer, "used again"))
}

func TestAnEndingThatIsRefusedLeavesItsKeyInterrupted(t *testing.T) {
	t.Parallel()
	at := newSite(t)
	store := at.open()
	at.exec(`ALTER TABLE @.keys ADD CHECK (result <> 'poison')`)
	var callers sync.WaitGroup
	for i := range 20 {
		claim := begin(t, store, fmt.Sprint(i))
		callers.Go(func() {
			if i%10 == 5 {
				assert.ErrorIs(t, claim.Complete([]byte("poison")), idemstore.ErrNotRecorded)
			} else {
				assert.NoError(t, claim.Complete([]byte("fine")), "it failed with another in its batch")
			}
		})
	}
	callers.Wait()
	refused(t, at.open(), "5", idemstore.ErrInterrupted, idemstore.WithWait())
}

func TestAnEndingOutlastsItsCallersPatience(t *testing.T) {
	if !*long {
		t.Skip("it takes over half a minute; run it with -long")
	}
	t.Parallel()
	at := newSite(t)
	viaProxy, proxy := at.proxied()
	claim, peer := begin(t, viaProxy.openWithGrace(time.Second), "k"), at.open()
	disconnect(proxy)
	require.ErrorIs(t, claim.Complete(nil), idemstore.ErrNotRecorded)
	assert.Equal(t, idemstore.Interrupted, stateOf(t, peer, "k"))
	proxy.SetRule(nil)
	awaitState(t, peer, "k", idemstore.Completed)
}

// openWithTwoClaims returns a store behind a proxy, and its claim on the key "ending".
// Its other claim is left open.
func openWithTwoClaims(t *testing.T) (*idemstore.Store, *idemstore.Claim, *pgtest.Proxy) {
	viaProxy, proxy := newSite(t).proxied()
	store := viaProxy.openWithGrace(shortGrace)
	begin(t, store, "open")
	return store, begin(t, store, "ending"), proxy
}

func TestShutdownCountsAnEndingThatItCutsOff(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	store, claim, proxy := openWithTwoClaims(t)
	sent := make(chan struct{})
	note := sync.OnceFunc(func() { close(sent) })
	proxy.SetRule(func(request []byte) pgtest.Fault {
		if !bytes.Contains(request, []byte("ending")) {
			return pgtest.Pass
		}
		note()
		return pgtest.CutRequest
	})
	ending := inBackground(claim.Abandon)
	<-sent
	ended, cancel := context.WithCancel(bg)
	cancel()
	require.ErrorContains(t, store.Shutdown(ended), "interrupted 2 claim")
	assert.ErrorIs(t, await(t, ending), idemstore.ErrNotRecorded)
}

func TestCloseReturnsWithoutAServer(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	store, claim, proxy := openWithTwoClaims(t)
	proxy.SetRule(pgtest.Always(pgtest.DropRequest))
	ending := inBackground(claim.Abort)
	assertPending(t, ending)
	assert.ErrorContains(t, await(t, inBackground(store.Close)), "until the grace is over")
	assert.ErrorIs(t, await(t, ending), idemstore.ErrNotRecorded)
}
