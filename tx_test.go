package idemstore_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// add changes the number at key, which starts at zero.
func add(tx *idemstore.Tx, key string, n int) (int, error) {
	if value, err := tx.Get(key); err == nil {
		n += must(strconv.Atoi(string(value)))
	} else if !errors.Is(err, idemstore.ErrNotFound) {
		return 0, err
	}
	return n, tx.Put(key, []byte(strconv.Itoa(n)))
}

func increment(tx *idemstore.Tx) (int, error) { return add(tx, "counter", 1) }

func allData(t testing.TB, s *idemstore.Store) map[string]string {
	t.Helper()
	data := map[string]string{}
	require.NoError(t, s.View(bg, func(tx *idemstore.Tx) error {
		for key, value := range tx.Range("") {
			data[key] = string(value)
		}
		return nil
	}))
	return data
}

func TestDoTxTakesOneCommitAndRunsOnce(t *testing.T) {
	s := newStore(t, nil)
	for i := range 3 {
		v, replayed, err := idemstore.DoTx(bg, s, "counter", increment, idemstore.WithFingerprint(nil))
		require.NoError(t, err)
		assert.Equal(t, 1, v)
		assert.Equal(t, i > 0, replayed)
	}
	assert.EqualValues(t, 1, stats(t, s).Commits)
	assert.Equal(t, map[string]string{"counter": "1"}, allData(t, s))

	_, _, err := idemstore.DoTx(bg, s, "counter", increment, idemstore.WithFingerprint([]byte("other")))
	require.ErrorIs(t, err, idemstore.ErrMismatch)
	inState(t, s, "held", idemstore.InProgress)
	_, _, err = idemstore.DoTx(bg, s, "held", increment)
	require.ErrorIs(t, err, idemstore.ErrInProgress)
	inState(t, s, "unknown", idemstore.Interrupted)
	_, _, err = idemstore.DoTx(bg, s, "unknown", increment)
	require.ErrorIs(t, err, idemstore.ErrInterrupted)
	v, _, err := idemstore.DoTx(bg, s, "unknown", increment, idemstore.WithResume())
	require.NoError(t, err)
	assert.Equal(t, 2, v)
}

func TestFailingFunctionsHarmNobodyElse(t *testing.T) {
	bothModes(t, func(t *testing.T, opts *idemstore.Options) {
		path := tempPath(t)
		stores := []*idemstore.Store{openAt(t, path, opts)}
		if opts.Shared {
			stores = append(stores, openAt(t, path, opts))
		}
		var mu sync.Mutex
		var values []int
		var all sync.WaitGroup
		for i := range 600 {
			all.Go(func() {
				defer func() { assert.Equal(t, i/2%3 == 2, recover() != nil) }()
				_, _, err := idemstore.DoTx(bg, stores[i%len(stores)], fmt.Sprint(i/2), func(tx *idemstore.Tx) (int, error) {
					v, err := increment(tx)
					switch i / 2 % 3 {
					case 1:
						return 0, idemstore.ErrCompleted // the function's own error, not the key's
					case 2:
						panic("boom")
					}
					mu.Lock()
					defer mu.Unlock()
					values = append(values, v)
					return v, err
				})
				assert.Equal(t, i/2%3 == 1, err != nil, err)
			})
		}
		all.Wait()
		require.Len(t, values, 100)
		assert.True(t, slices.IsSorted(values) && values[99] == 100, "each saw the one before")
		assert.Equal(t, map[string]string{"counter": "100"}, allData(t, stores[0]))
		assert.Len(t, listKeys(t, stores[0], idemstore.Filter{}), 100)
		assert.Less(t, stats(t, stores[0]).Commits, int64(100), "commits are shared")
	})
}

func TestViewsSeeWholeTransactions(t *testing.T) {
	s := newStore(t, nil)
	var all sync.WaitGroup
	for worker := range 16 {
		all.Go(func() {
			for i := range 30 {
				assert.NoError(t, s.Update(bg, func(tx *idemstore.Tx) error {
					_, _ = add(tx, fmt.Sprint(worker), -i)
					_, err := add(tx, fmt.Sprint(i), i)
					return err
				}))
				sum := 0
				for _, value := range allData(t, s) {
					sum += must(strconv.Atoi(value))
				}
				assert.Zero(t, sum)
			}
		})
	}
	all.Wait()
}

func TestDataAgainstAMap(t *testing.T) {
	s, rng, want := newStore(t, nil), rand.New(rand.NewPCG(3, 0)), map[string]string{}
	key := func() string { return strconv.FormatInt(rng.Int64N(600), 4) }
	for range 150 {
		draft, keep := maps.Clone(want), rng.IntN(4) > 0
		err := s.Update(bg, func(tx *idemstore.Tx) error {
			for range 20 {
				if k := key(); rng.IntN(2) == 0 {
					draft[k] = strings.Repeat(k, rng.IntN(100))
					require.NoError(t, tx.Put(k, []byte(draft[k])))
				} else {
					delete(draft, k)
					require.NoError(t, tx.Delete(k))
				}
			}
			k := key()
			value, err := tx.Get(k)
			_, present := draft[k]
			require.Equal(t, present, err == nil)
			require.Equal(t, draft[k], string(value))

			prefix, got := k[:rng.IntN(len(k))], []string{}
			for k, value := range tx.Range(prefix) {
				require.Equal(t, draft[k], string(value))
				got = append(got, k)
			}
			expected := slices.DeleteFunc(slices.Sorted(maps.Keys(draft)), func(k string) bool { return !strings.HasPrefix(k, prefix) })
			require.True(t, slices.Equal(expected, got))
			if !keep {
				return errDeclined
			}
			return nil
		})
		if require.Equal(t, keep, err == nil); keep {
			want = draft
		}
	}
	assert.Equal(t, want, allData(t, s))
}

func TestCompleteTx(t *testing.T) {
	s := newStore(t, nil)
	for range 2 {
		v, _, err := idemstore.Do(bg, s, "k", func(_ context.Context, c *idemstore.Claim) (int, error) {
			finishStep(t, c, "first")
			_, err := idemstore.CompleteTx(c, func(tx *idemstore.Tx) (int, error) { return must(increment(tx)), errDeclined })
			require.ErrorIs(t, err, errDeclined)
			return idemstore.CompleteTx(c, increment)
		})
		require.NoError(t, err)
		assert.Equal(t, 1, v)
	}
	assert.EqualValues(t, 3, stats(t, s).Commits)

	c := begin(t, s, "ended meanwhile")
	_, err := idemstore.CompleteTx(c, func(tx *idemstore.Tx) (int, error) { return must(increment(tx)), c.Abort() })
	require.ErrorIs(t, err, idemstore.ErrClaimDone)
	assert.Equal(t, map[string]string{"counter": "1"}, allData(t, s))
}

func TestCallingBackIntoTheStoreNeverHangs(t *testing.T) {
	bothModes(t, func(t *testing.T, opts *idemstore.Options) {
		synctest.Test(t, func(t *testing.T) {
			s := newStore(t, opts)
			_, _, err := idemstore.DoTx(bg, s, "k", func(*idemstore.Tx) (int, error) {
				complete(t, s, "another", "")
				requireAbsent(t, s, "k")
				require.NoError(t, s.Compact(bg))
				_, _, ownKey := s.Begin(bg, "k")
				for _, err := range []error{ownKey, s.Update(bg, nil), s.View(bg, nil)} {
					require.ErrorIs(t, err, idemstore.ErrLocked)
					require.ErrorContains(t, err, "must not start another transaction")
				}
				return 0, nil
			})
			require.NoError(t, err)
			require.ErrorIs(t, s.Update(bg, func(tx *idemstore.Tx) error { return errors.Join(tx.Delete("k"), s.Close()) }), idemstore.ErrClosed)
		})
	})
}

func TestMisuseFailsTheTransaction(t *testing.T) {
	s := newStore(t, &idemstore.Options{MaxResultSize: 4})
	var kept *idemstore.Tx
	err := s.Update(bg, func(tx *idemstore.Tx) error {
		kept = tx
		_, _ = tx.Put("a", nil), tx.Put("b", []byte("12345"))
		return nil
	})
	require.ErrorContains(t, err, "limit is 4")
	require.ErrorIs(t, s.Update(bg, func(tx *idemstore.Tx) error { return tx.Delete("") }), idemstore.ErrInvalidKey)
	require.ErrorContains(t, s.View(bg, func(tx *idemstore.Tx) error { return tx.Put("a", nil) }), "cannot write")
	require.ErrorContains(t, kept.Put("a", nil), "has returned")
	assert.Empty(t, allData(t, s))
}

func TestCompleteTxThatTheStoreThwartsNeverFreesTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, nil)
		require.NoError(t, s.View(bg, func(*idemstore.Tx) error {
			_, _, err := idemstore.Do(bg, s, "k", func(_ context.Context, c *idemstore.Claim) (int, error) { return idemstore.CompleteTx(c, increment) })
			require.ErrorIs(t, err, idemstore.ErrLocked)
			return nil
		}))
		assert.Equal(t, idemstore.Interrupted, get(t, s, "k").State)
	})
}

func TestALongQueueOfTransactionsTimesNobodyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, opts := tempPath(t), &idemstore.Options{Shared: true, LockTimeout: 500 * time.Millisecond}
		s, other := openAt(t, path, opts), openAt(t, path, opts)
		var all sync.WaitGroup
		for i := range 60 {
			all.Go(func() {
				_, _, err := idemstore.DoTx(bg, s, fmt.Sprint(i/2), func(*idemstore.Tx) (int, error) {
					time.Sleep(100 * time.Millisecond)
					return 0, nil
				})
				assert.NoError(t, err)
			})
		}
		time.Sleep(time.Second)
		complete(t, other, "another process", "")
		all.Wait()
	})
}

func TestABatchOnTheFunctionsOwnKeyFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, manual())
		_, _, err := idemstore.DoTx(bg, s, "k", func(*idemstore.Tx) (idemstore.BatchCounts, error) {
			return idemstore.Batch[int]{
				Key: func(int) string { return "k" },
				Do:  func(context.Context, *idemstore.Claim, int) ([]byte, error) { return nil, nil },
			}.Run(bg, s, upTo(1))
		})
		require.ErrorIs(t, err, idemstore.ErrLocked)
	})
}

func TestAFunctionCanUseTheKeyOfAQueuedTransaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, queued := newStore(t, manual()), make(chan error)
		require.NoError(t, s.Update(bg, func(*idemstore.Tx) error {
			go func() {
				_, _, err := idemstore.DoTx(bg, s, "k", increment)
				queued <- err
			}()
			synctest.Wait()
			begin(t, s, "k")
			return nil
		}))
		require.ErrorIs(t, <-queued, idemstore.ErrInProgress)
	})
}

func TestANestedTransactionFailsAfterLockTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, &idemstore.Options{Shared: true, LockTimeout: time.Second, ShareTimeout: time.Hour})
		_, _, err := idemstore.DoTx(bg, s, "k", func(*idemstore.Tx) (int, error) {
			for name, nested := range map[string]func() error{
				"Update": func() error { return s.Update(bg, nil) },
				"View":   func() error { return s.View(bg, nil) },
				"DoTx": func() error {
					_, _, err := idemstore.DoTx(bg, s, "another", increment)
					return err
				},
				"its own key": func() error {
					_, _, err := s.Begin(bg, "k")
					return err
				},
			} {
				start := time.Now()
				require.ErrorIs(t, nested(), idemstore.ErrLocked, name)
				assert.Equal(t, time.Second, time.Since(start), name)
			}
			return 0, nil
		})
		require.NoError(t, err)
	})
}

func TestTransactionsQueuedForAnotherProcessWaitForShareTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		opts := &idemstore.Options{Shared: true, LockTimeout: time.Second, ShareTimeout: time.Hour}
		s, other := openAt(t, path, opts), openAt(t, path, opts)
		var queued sync.WaitGroup
		require.NoError(t, other.View(bg, func(*idemstore.Tx) error {
			for range 3 {
				queued.Go(func() {
					assert.NoError(t, s.Update(bg, func(tx *idemstore.Tx) error { return tx.Put("k", nil) }))
				})
			}
			time.Sleep(5 * time.Second)
			return nil
		}))
		queued.Wait()
	})
}

func TestALateCompleteTxWritesOnlyIfNobodyTookTheKey(t *testing.T) {
	h := &fileHarness{path: tempPath(t), shared: true, machine: &machine{wall: today}}
	opts := &idemstore.Options{Shared: true, SweepInterval: -1}
	s, peer := h.machine.open(t, h.path, opts), h.machine.open(t, h.path, opts)
	taken, untaken := begin(t, s, "taken"), begin(t, s, "untaken")
	require.NoError(t, h.FeignDeath(s))
	successor := begin(t, peer, "taken", idemstore.WithResume())
	before := get(t, peer, "taken")

	_, err := idemstore.CompleteTx(taken, increment)
	require.ErrorIs(t, err, idemstore.ErrClaimLost)
	require.ErrorIs(t, err, idemstore.ErrNotRecorded)
	assert.Empty(t, allData(t, s))
	assert.Equal(t, before, get(t, peer, "taken"))
	require.NoError(t, successor.Complete(nil))

	_, err = idemstore.CompleteTx(untaken, increment)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"counter": "1"}, allData(t, peer))
	assert.Equal(t, idemstore.Completed, get(t, peer, "untaken").State)
}

func TestANestedViewFailsSoonThoughAnotherViewFinishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		opts := &idemstore.Options{Shared: true, LockTimeout: time.Second, ShareTimeout: time.Minute}
		s, peer := openAt(t, path, opts), openAt(t, path, opts)
		var others sync.WaitGroup
		require.NoError(t, s.View(bg, func(*idemstore.Tx) error {
			others.Go(func() {
				assert.NoError(t, s.View(bg, func(*idemstore.Tx) error {
					time.Sleep(500 * time.Millisecond)
					return nil
				}))
			})
			synctest.Wait()
			others.Go(func() { _, _ = peer.Stats(bg) }) // it asks for the file
			time.Sleep(100 * time.Millisecond)

			start := time.Now()
			require.ErrorIs(t, s.View(bg, func(*idemstore.Tx) error { return nil }), idemstore.ErrLocked)
			assert.LessOrEqual(t, time.Since(start), 2*time.Second)
			return nil
		}))
		others.Wait()
	})
}
