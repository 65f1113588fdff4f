package idemstore_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

func TestShutdownWaitsForAKeyedTransaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		s := openAt(t, path, nil)
		finished := make(chan error, 1)
		_, _, err := idemstore.DoTx(bg, s, "running", func(tx *idemstore.Tx) (int, error) {
			go func() { finished <- s.Shutdown(bg) }()
			synctest.Wait()
			assert.Empty(t, finished)
			return increment(tx)
		})
		require.NoError(t, err)
		require.NoError(t, <-finished)
		assert.Equal(t, map[string]string{"counter": "1"}, allData(t, openAt(t, path, nil)))
	})
}

func TestShutdownRefusesAKeyedTransactionAndReplaysOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, nil)
		_, _, err := idemstore.DoTx(bg, s, "done", increment)
		require.NoError(t, err)
		live := begin(t, s, "live")
		go func() { assert.NoError(t, s.Shutdown(bg)) }()
		synctest.Wait()

		_, _, err = idemstore.DoTx(bg, s, "new", increment)
		require.ErrorIs(t, err, idemstore.ErrClosed)
		v, replayed, err := idemstore.DoTx(bg, s, "done", increment)
		require.NoError(t, err)
		assert.True(t, replayed)
		assert.Equal(t, 1, v)
		require.NoError(t, live.Abort())
	})
}

func TestOpenLogsInterruptedKeysOnlyIfThereAreSome(t *testing.T) {
	path, m := tempPath(t), &machine{wall: today}
	var log strings.Builder
	opts := &idemstore.Options{SweepInterval: -1, Logger: slog.New(slog.NewTextHandler(&log, nil))}
	s := m.open(t, path, opts)
	complete(t, s, "done", "")
	require.NoError(t, begin(t, s, "expires", idemstore.WithTTL(time.Hour)).Abandon())
	require.NoError(t, s.Close())
	m.pass(time.Hour)

	s = m.open(t, path, opts)
	assert.Empty(t, log.String())
	require.NoError(t, begin(t, s, "abandoned").Abandon())
	begin(t, s, "left open")
	require.NoError(t, s.Close())

	m.open(t, path, opts)
	assert.Regexp(t, `level=INFO .*interrupted.* count=2\n$`, log.String())
}
