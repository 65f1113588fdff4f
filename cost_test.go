package idemstore_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// These tests take the bytes allocated as the measure of work, since that does
// not depend on how busy the machine is.

// bytesAllocatedBy returns what the whole process allocates while work runs.
func bytesAllocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// requireLinear checks that a job eight times as large costs at most twice as
// much for each item. One that is quadratic costs eight times as much.
func requireLinear(t *testing.T, size int, cost func(size int) uint64) {
	t.Helper()
	small, large := cost(size), cost(8*size)
	require.Less(t, large, 16*small, "%d items cost %d bytes, and %d cost %d", size, small, 8*size, large)
}

func TestOnlyAClaimLoadsStepValues(t *testing.T) {
	const steps, waiters, valueSize = 20, 20, 1 << 20
	bothModes(t, func(t *testing.T, opts *idemstore.Options) {
		synctest.Test(t, func(t *testing.T) {
			path := tempPath(t)
			s := openAt(t, path, opts)
			c := begin(t, s, "k")
			for i := range steps {
				_, err := idemstore.Step(bg, c, fmt.Sprint(i), func(context.Context) ([]byte, error) { return make([]byte, valueSize), nil })
				require.NoError(t, err)
			}
			time.Sleep(time.Second) // lets the store finish what the steps left it to do

			for name, look := range map[string]func(){
				"Get":  func() { assert.Len(t, get(t, s, "k").Steps, steps) },
				"List": func() { assert.Len(t, listKeys(t, s, idemstore.Filter{}), 1) },
				"waiters": func() {
					ctx, cancel := context.WithTimeout(bg, time.Second)
					defer cancel()
					var all sync.WaitGroup
					for range waiters {
						all.Go(func() {
							_, _, err := s.Begin(ctx, "k", idemstore.WithWait())
							assert.ErrorIs(t, err, context.DeadlineExceeded)
						})
					}
					all.Wait()
				},
			} {
				assert.Less(t, bytesAllocatedBy(look), uint64(valueSize), name)
			}
		})
	})
}

func TestPoppingKeysInOneTransactionIsLinear(t *testing.T) {
	for name, committed := range map[string]bool{"stored earlier": true, "put by the same transaction": false} {
		t.Run(name, func(t *testing.T) {
			requireLinear(t, 1000, func(size int) uint64 {
				s := newStore(t, manual())
				push := func(tx *idemstore.Tx) error {
					for i := range size {
						require.NoError(t, tx.Put(fmt.Sprintf("queue/%06d", i), nil))
					}
					return nil
				}
				if committed {
					require.NoError(t, s.Update(bg, push))
				}
				var cost uint64
				require.NoError(t, s.Update(bg, func(tx *idemstore.Tx) error {
					if !committed {
						require.NoError(t, push(tx))
					}
					cost = bytesAllocatedBy(func() {
						for i := range size {
							require.Equal(t, fmt.Sprintf("queue/%06d", i), popFirst(t, tx, "queue/"))
						}
					})
					return nil
				}))
				assert.Empty(t, allData(t, s))
				return cost
			})
		})
	}
}

// popFirst deletes the first key with that prefix, and returns it.
func popFirst(t *testing.T, tx *idemstore.Tx, prefix string) string {
	for key := range tx.Range(prefix) {
		require.NoError(t, tx.Delete(key))
		return key
	}
	return ""
}

func TestACrowdWhoseHoldersKeepAbortingIsLinear(t *testing.T) {
	requireLinear(t, 100, func(size int) (cost uint64) {
		synctest.Test(t, func(t *testing.T) {
			s := newStore(t, manual())
			first := begin(t, s, "k")
			var crowd sync.WaitGroup
			for range size {
				crowd.Go(func() {
					c, _, err := s.Begin(bg, "k", idemstore.WithWait())
					if assert.NoError(t, err) {
						time.Sleep(time.Millisecond) // any waiter that was woken goes back to waiting
						assert.NoError(t, c.Abort())
					}
				})
			}
			synctest.Wait()
			cost = bytesAllocatedBy(func() {
				require.NoError(t, first.Abort())
				crowd.Wait()
			})
		})
		return cost
	})
}
