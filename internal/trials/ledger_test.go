//go:build linux

package trials

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/idemstore/idemstore"
)

// A fact is what a key's record says, as far as a crash must keep it. The zero
// fact is a free key, and a claim counts as Interrupted.
type fact struct {
	state  idemstore.State
	result string
	steps  int
}

func factOf(r idemstore.Record) fact {
	if r.State == idemstore.InProgress {
		r.State = idemstore.Interrupted
	}
	return fact{r.State, string(r.Result), len(r.Steps)}
}

func (f fact) String() string {
	if f.state == 0 {
		return "free"
	}
	return fmt.Sprintf("%v(%d steps, %d bytes, sum %x)", f.state, f.steps, len(f.result), crc32.ChecksumIEEE([]byte(f.result)))
}

// packed returns value as Do stores it.
func packed(value string) string {
	b, _ := msgpack.Marshal(value) // a string always encodes
	return string(b)
}

// A ledger knows what each key may be. A key's writes are made one at a time,
// and each adds a fact to its history before it starts. Once a caller has been
// told of a fact, those before it must never be seen again.
type ledger struct {
	mu      sync.Mutex
	history map[string][]fact
	told    map[string]int // an index into history
	writes  atomic.Int64   // that were acknowledged
}

func newLedger() *ledger { return &ledger{history: map[string][]fact{}, told: map[string]int{}} }

func (l *ledger) clone() *ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := &ledger{history: map[string][]fact{}, told: maps.Clone(l.told)}
	for key, facts := range l.history {
		c.history[key] = slices.Clone(facts)
	}
	return c
}

// intend notes that key is about to pass through facts. It returns the function
// to call if the store acknowledges the last.
func (l *ledger) intend(key string, facts ...fact) (acknowledged func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.history[key] == nil {
		l.history[key], l.told[key] = []fact{{}}, 0
	}
	l.history[key] = append(l.history[key], facts...)
	last := len(l.history[key]) - 1
	return func() {
		l.tell(key, last)
		l.writes.Add(int64(len(facts)))
	}
}

func (l *ledger) tell(key string, index int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.told[key] = max(l.told[key], index)
}

func (l *ledger) lastTold(key string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.told[key]
}

func (l *ledger) allTold() map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.told)
}

// untold returns the facts of key that come after the last one that a caller was told of.
func (l *ledger) untold(key string) []fact {
	l.mu.Lock()
	defer l.mu.Unlock()
	facts := l.history[key]
	if facts == nil {
		return nil
	}
	return slices.Clone(facts[l.told[key]+1:])
}

// unsettled returns the keys whose last write has not been acknowledged.
func (l *ledger) unsettled() (keys []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, facts := range l.history {
		if l.told[key] < len(facts)-1 && !strings.HasPrefix(key, briefPrefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// find returns where f comes in key's history, at or after from.
func (l *ledger) find(key string, from int, f fact) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	allowed := []fact{{}}
	if facts := l.history[key]; facts != nil {
		allowed = facts[from:]
	}
	if i := slices.Index(allowed, f); i >= 0 {
		return from + i, nil
	}
	return 0, fmt.Errorf("%s is %v, and may only be %v", key, f, allowed)
}

// audit opens the file at path and holds it to the ledger, as of told.
func (l *ledger) audit(v *verdict, where, path string, told func() map[string]int) {
	ctx := context.Background()
	s, err := open(path, false, -1)
	if err != nil {
		v.report(errUnsound, "%s: %v", where, err)
		return
	}
	err = s.Check(ctx)
	for key, from := range told() {
		if err != nil {
			break
		}
		var r idemstore.Record
		if r, err = s.Get(ctx, key); err == nil || errors.Is(err, idemstore.ErrNotFound) {
			if _, err = l.find(key, from, factOf(r)); err != nil {
				v.report(errLost, "%s: %v", where, err)
			}
			err = nil
		}
	}
	if err == nil {
		err = auditPayments(v, where, s)
	}
	if err == nil {
		_, _, err = idemstore.DoTx(ctx, s, "still writable", func(*idemstore.Tx) (bool, error) { return true, nil })
	}
	if err = errors.Join(err, s.Close()); err != nil {
		v.report(errUnsound, "%s: %v", where, err)
	}
}

// auditPayments checks that the completed keys under paidPrefix, the receipts
// and their total all agree.
func auditPayments(v *verdict, where string, s *idemstore.Store) error {
	ctx := context.Background()
	paid := map[string]string{}
	for r, err := range s.List(ctx, idemstore.Filter{Prefix: paidPrefix, State: idemstore.Completed}) {
		if err != nil {
			return err
		}
		paid[r.Key] = string(r.Result)
	}
	return s.View(ctx, func(tx *idemstore.Tx) error {
		receipts := map[string]string{}
		for key, value := range tx.Range("receipt/") {
			receipts[strings.TrimPrefix(key, "receipt/")] = packed(string(value))
		}
		n, err := total(tx)
		if err == nil && (n != len(receipts) || !maps.Equal(paid, receipts)) {
			v.report(errSplit, "%s: %d paid keys, %d receipts, a total of %d", where, len(paid), len(receipts), n)
		}
		return err
	})
}
