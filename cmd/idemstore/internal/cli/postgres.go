package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/adrg/xdg"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/pgurl"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
	"github.com/idemstore/idemstore/idempg"
)

// openTimeout bounds the wait for a server that accepts a connection and then says nothing.
const openTimeout = 30 * time.Second

func (db *database) isPostgres() bool { return pgurl.Is(db.named()) }

func (db *database) openPostgres(mode access) (*idemstore.Store, error) {
	if mode == readWrite { // Only a read-only Open leaves a missing schema alone.
		existing, err := db.openPostgres(readOnly)
		if err != nil {
			return nil, err
		}
		if err := existing.Close(); err != nil {
			return nil, err
		}
	}
	url, err := pgurl.Parse(db.named())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), openTimeout)
	defer cancel()
	pool, err := pgxpool.NewWithConfig(context.Background(), url.Pool) // It lasts as long as the program.
	if err != nil {
		return nil, err
	}
	store, err := idempg.Open(ctx, pool, &idempg.Options{
		Options: idemstore.Options{ReadOnly: mode == readOnly},
		Schema:  url.Schema,
		Grace:   url.Grace,
	})
	if _, unreachable := errors.AsType[*pgconn.ConnectError](err); errors.Is(err, fs.ErrNotExist) && !unreachable {
		return nil, db.noStoreError()
	}
	return store, err
}

// postgresTracker keeps its marks in the state folder, beside an empty file that stands for the store.
// The server gives that file its name, so that it is the same by any URL.
func (db *database) postgresTracker() (process.Tracker, error) {
	if err := checkStateFolder(); err != nil {
		return process.Tracker{}, fmt.Errorf("%w; set HOME or XDG_STATE_HOME, where running commands are noted", err)
	}
	url, err := pgurl.Parse(db.named())
	if err != nil {
		return process.Tracker{}, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), openTimeout)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, url.Pool.ConnConfig)
	if err != nil {
		return process.Tracker{}, err
	}
	var cluster int64
	var name string
	const identify = "SELECT system_identifier, pg_catalog.current_database() FROM pg_catalog.pg_control_system()"
	err = conn.QueryRow(ctx, identify, pgx.QueryExecModeExec).Scan(&cluster, &name)
	if err := errors.Join(err, conn.Close(ctx)); err != nil {
		return process.Tracker{}, fmt.Errorf("asking the server who it is: %w", err)
	}
	identity := sha256.Sum256(fmt.Appendf(nil, "%d\x00%s\x00%s", cluster, name, cmp.Or(url.Schema, "idemstore")))
	return process.Tracker{Store: filepath.Join(xdg.StateHome, "idemstore", fmt.Sprintf("postgres-%x", identity[:16]))}, nil
}

// createStandIn makes the file that stands for a store in PostgreSQL.
func createStandIn(tracker process.Tracker) error {
	err := os.MkdirAll(filepath.Dir(tracker.Store), 0o700)
	if err == nil {
		err = os.WriteFile(tracker.Store, nil, 0o600)
	}
	if err != nil {
		return fmt.Errorf("%w; set XDG_STATE_HOME to a folder where running commands can be noted", err)
	}
	return nil
}
