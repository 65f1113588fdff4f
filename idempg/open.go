package idempg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/bridge"
)

// Options configures a store in PostgreSQL. The zero value gives the defaults.
type Options struct {
	// Options are those of any store. Shared and ShareTimeout have no effect here.
	idemstore.Options

	// Schema holds the store's tables. It is a name of up to 63 bytes, taken as
	// it is: case counts, and quotes are part of it. The default is "idemstore".
	Schema string

	// Grace is about how long after this store has lost its connection its keys
	// become [idemstore.Interrupted]. Make it longer than a restart or failover
	// of the server. It is from 10 ms to 24 hours, and 10 seconds by default.
	Grace time.Duration
}

const (
	defaultSchema = "idemstore"
	defaultGrace  = 10 * time.Second
	minGrace      = 10 * time.Millisecond
	maxGrace      = 24 * time.Hour
)

// Open opens the store in pool's database. It creates the schema if that is
// missing, and refuses a standby and the schema of a later release. With ReadOnly,
// a missing schema is an error that matches [io/fs.ErrNotExist]. opts may be nil,
// and ctx bounds only the opening.
//
// The store makes up to four connections of its own with pool's configuration,
// so that the caller's transactions can never starve it. Close ends those, and
// leaves pool open.
func Open(ctx context.Context, pool *pgxpool.Pool, opts *Options) (*idemstore.Store, error) {
	if pool == nil {
		return nil, errors.New("idempg: the pool is nil")
	}
	opts = cmp.Or(opts, &Options{})
	schema, err := newSchema(opts.Schema)
	if err != nil {
		return nil, err
	}
	grace := cmp.Or(opts.Grace, defaultGrace)
	if grace < minGrace || grace > maxGrace {
		return nil, fmt.Errorf("idempg: Options.Grace is %v, and must be from %v to %v", grace, minGrace, maxGrace)
	}
	store, err := bridge.NewStore(&opts.Options, func(config backend.Config) (backend.Backend, error) {
		db, err := openDatabase(ctx, pool, schema, timing{grace}, config)
		if err != nil {
			return nil, fmt.Errorf("idempg: open schema %s: %w", schema.quoted, err)
		}
		return db, nil
	})
	if err != nil {
		return nil, err
	}
	return store.(*idemstore.Store), nil
}
