package idempg_test

import (
	"context"
	"flag"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/internal/pgtest"
)

func TestMain(m *testing.M) {
	defer pgtest.CloseShared()
	m.Run()
}

// patience is how long a test waits for something that must happen.
const patience = time.Minute

var (
	bg      = context.Background()
	long    = flag.Bool("long", false, "run the conformance suite in every setup, and make the trials long")
	schemas atomic.Int64
)

func newSchemaName() string { return fmt.Sprint("test", schemas.Add(1)) }

func newPool(t *testing.T, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(bg, url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}
