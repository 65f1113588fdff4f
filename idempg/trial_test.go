package idempg_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// A ledger is the path of a file with a line for each charge. It stands for a
// gateway, of which the store knows nothing.
type ledger string

// charge returns a receipt that no other charge has.
func (l ledger) charge(key string) (receipt string) {
	receipt = rand.Text()
	file, err := os.OpenFile(string(l), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		_, err = fmt.Fprintln(file, key, receipt)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
	return receipt
}

// A trial compares a ledger with the answers that callers were given.
type trial struct {
	ledger ledger

	mu           sync.Mutex
	acknowledged [][2]string // keys and receipts
}

func newTrial(t *testing.T) *trial {
	return &trial{ledger: ledger(filepath.Join(t.TempDir(), "ledger"))}
}

func (r *trial) acknowledge(key, receipt string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.acknowledged = append(r.acknowledged, [2]string{key, receipt})
}

func (r *trial) answers() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.acknowledged)
}

func (r *trial) charge(ctx context.Context, s *idemstore.Store, key string, opts ...idemstore.Option) error {
	receipt, _, err := idemstore.Do(ctx, s, key, func(context.Context, *idemstore.Claim) (string, error) {
		return r.ledger.charge(key), nil
	}, opts...)
	if err == nil {
		r.acknowledge(key, receipt)
	}
	return err
}

var (
	errRanTwice   = errors.New("work ran twice")
	errResultLost = errors.New("an acknowledged result was lost")
)

// judge returns the ways in which the promise was broken. It first waits until no
// key is in progress.
func (r *trial) judge(t *testing.T, s *idemstore.Store) error {
	eventually(t, "no key is in progress", func() bool {
		stats, err := s.Stats(bg)
		require.NoError(t, err)
		return stats.InProgress == 0
	})
	text, err := os.ReadFile(string(r.ledger))
	require.NoError(t, err)
	var twice, lost error
	charged := map[string]string{}
	for line := range strings.Lines(string(text)) {
		key, receipt, _ := strings.Cut(strings.TrimSpace(line), " ")
		if charged[key] != "" {
			twice = fmt.Errorf("%w: key %s", errRanTwice, key)
		}
		charged[key] = receipt
	}
	stored := map[string]string{}
	for record, err := range s.List(bg, idemstore.Filter{State: idemstore.Completed}) {
		require.NoError(t, err)
		var receipt string
		require.NoError(t, idemstore.Msgpack.Unmarshal(record.Result, &receipt))
		stored[record.Key] = receipt
	}
	require.NotEmpty(t, r.acknowledged)
	for _, answer := range r.acknowledged {
		if key, receipt := answer[0], answer[1]; stored[key] != receipt || charged[key] != receipt {
			lost = fmt.Errorf("%w: key %s", errResultLost, key)
		}
	}
	return errors.Join(twice, lost)
}
